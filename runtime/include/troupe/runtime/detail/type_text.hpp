#pragma once

#include <troupe/runtime/detail/schema.hpp>

#include <cstddef>
#include <string>
#include <type_traits>
#include <typeindex>
#include <typeinfo>
#include <vector>

namespace troupe::detail {

[[nodiscard]] std::string type_name(const std::type_info& type);

/// Spells out the fields of the users' structs within a type, so that two builds can be compared. Earlier
/// releases know no schemas and compare this text, so it never changes.
class Layouts {
 public:
  template <class T>
  void add() {
    add_parts(std::type_identity<T>{});
    // Only MSGPACK_DEFINE and its kin give a struct this member.
    if constexpr (requires(const T& value, msgpack::object* packed, msgpack::zone& zone) {
                    value.msgpack_object(packed, zone);
                    T{};
                  }) {
      if (!first_sight(typeid(T))) return;
      FieldLister lister{*this};
      T{}.msgpack_pack(lister);
      text_ += "; " + type_name(typeid(T)) + " is {" + lister.fields + "}";
    }
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  struct Discard {
    void write(const char* /*bytes*/, std::size_t /*count*/) {}
  };

  /// A packer that notes the type of each field in place of packing it.
  struct FieldLister : msgpack::packer<Discard> {
    explicit FieldLister(Layouts& owner) : msgpack::packer<Discard>{owner.discard_}, layouts{owner} {}
    template <class Field>
    FieldLister& pack(const Field& /*field*/) {
      fields += (fields.empty() ? "" : ", ") + type_name(typeid(Field));
      layouts.add<Field>();
      return *this;
    }
    Layouts& layouts;
    std::string fields;
  };

  template <class T>
  void add_parts(std::type_identity<T> /*type*/) {}
  template <template <class...> class Template, class... Parts>
  void add_parts(std::type_identity<Template<Parts...>> /*type*/) {  // NOLINT(*-transparent-functors)
    // A map's comparison and allocator are among its parts, and add nothing.
    (add<std::remove_cv_t<Parts>>(), ...);
  }
  template <template <class, std::size_t> class Template, class Part, std::size_t Size>
  void add_parts(std::type_identity<Template<Part, Size>> /*type*/) {
    add<Part>();
  }

  bool first_sight(std::type_index type);

  Discard discard_;
  std::vector<std::type_index> seen_;
  std::string text_;
};

/// Such as "int (Point); Point is {double, double}".
template <class Result, class... Parameters>
std::string signature_text() {
  if constexpr (is_simple_type<Result> && (is_simple_type<Parameters> && ...)) {
    return type_name(typeid(Result(Parameters...)));
  } else {
    Layouts layouts;
    layouts.add<Result>();
    (layouts.add<Parameters>(), ...);
    return type_name(typeid(Result(Parameters...))) + layouts.text();
  }
}

}  // namespace troupe::detail
