#pragma once

// Teaches msgpack the types that it lacks. These adaptors are in its oldest namespace, which it tries last,
// so a program's own adaptor for a type always wins.

#include <troupe/runtime/detail/plain_struct.hpp>

#include <msgpack.hpp>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <variant>

// The macro sends no names, so two builds could not tell that they list the fields in different orders.
#ifndef MSGPACK_USE_DEFINE_MAP
#undef MSGPACK_DEFINE
#define MSGPACK_DEFINE(...)         \
  MSGPACK_DEFINE_ARRAY(__VA_ARGS__) \
  [[maybe_unused]] static constexpr const char* troupe_field_names() { return #__VA_ARGS__; }
#endif

namespace troupe::detail {

class ValueWriter;

template <class T, template <class...> class Template>
inline constexpr bool is_instance_of = false;
template <template <class...> class Template, class... Parts>
inline constexpr bool is_instance_of<Template<Parts...>, Template> = true;

template <class T>
struct CannotSend {
  static_assert(
      sizeof(T*) == 0,
      "troupe: this type cannot be sent. Make it a plain struct of up to 32 sendable fields, or list "
      "its members: template <> struct troupe::Describe<T> : troupe::Fields<&T::a, &T::b> {};");
};

/// Spares every program the time that <filesystem> takes to compile.
template <class T>
concept PathLike = requires(const T& path) {
  T::preferred_separator;
  path.native();
};

template <class T>
concept HasOwnPacking =
    requires(T& value, const msgpack::object& packed) { value.msgpack_unpack(packed); } ||
    requires(const T& value, msgpack::packer<ValueWriter>& packer) { value.msgpack_pack(packer); } ||
    requires(const T& value, msgpack::packer<msgpack::sbuffer>& packer) { value.msgpack_pack(packer); };

template <class T>
concept StandardValue =
    std::is_enum_v<T> || std::is_same_v<T, std::monostate> || PathLike<T> ||
    is_instance_of<T, std::chrono::duration> || is_instance_of<T, std::chrono::time_point> ||
    std::is_same_v<T, std::chrono::year_month_day> || is_instance_of<T, std::variant>;

[[noreturn]] void throw_sliced(const std::type_info& actual, const std::type_info& declared);

[[noreturn]] void throw_inherited_packing(const std::type_info& type, const std::type_info& base);

template <class Base>
Base* class_of_unpacker(void (Base::*)(const msgpack::object&));

/// A base's MSGPACK_DEFINE knows nothing of the members that T adds.
template <class T>
void refuse_inherited_packing() {
  if constexpr (requires { class_of_unpacker(&T::msgpack_unpack); }) {
    using Base = std::remove_pointer_t<decltype(class_of_unpacker(&T::msgpack_unpack))>;
    if constexpr (sizeof(T) > sizeof(Base) && requires { Base::troupe_field_names(); })
      throw_inherited_packing(typeid(T), typeid(Base));
  }
}

/// Only the part that is a T would arrive, and it would behave as one.
template <class T, class Given>
void refuse_slicing([[maybe_unused]] const Given& value) {
  refuse_inherited_packing<T>();
  if constexpr (std::is_polymorphic_v<T> && (HasOwnPacking<T> || Described<T>)) {
    if (typeid(value) != typeid(T)) throw_sliced(typeid(value), typeid(T));
  }
}

/// These throw msgpack::type_error if `packed` has another form. A field that is missing gives null.
std::size_t alternative_in(const msgpack::object& packed);
const msgpack::object* field_of(const msgpack::object& packed, std::string_view name,
                                std::size_t likely_index);
std::chrono::year_month_day date_in(const msgpack::object& packed);

/// The adaptor for whatever has no other.
struct LastAdaptor {
  template <class Stream, class T>
  msgpack::packer<Stream>& operator()(msgpack::packer<Stream>& packer, const T& value) const {
    if constexpr (Described<T> || (!StandardValue<T> && PlainStruct<T>)) {
      pack_fields(packer, value);
    } else if constexpr (std::is_enum_v<T>) {
      packer.pack(+static_cast<std::underlying_type_t<T>>(value));
    } else if constexpr (std::is_same_v<T, std::monostate>) {
      packer.pack_array(0);
    } else if constexpr (PathLike<T>) {
      packer.pack(value.native());
    } else if constexpr (is_instance_of<T, std::chrono::duration>) {
      packer.pack(value.count());
    } else if constexpr (is_instance_of<T, std::chrono::time_point>) {
      packer.pack(value.time_since_epoch().count());
    } else if constexpr (std::is_same_v<T, std::chrono::year_month_day>) {
      packer.pack_array(3).pack(int{value.year()}).pack(unsigned{value.month()}).pack(unsigned{value.day()});
    } else if constexpr (is_instance_of<T, std::variant>) {
      packer.pack_array(2).pack(value.index());
      std::visit([&](const auto& held) { packer.pack(held); }, value);
    } else {
      CannotSend<T>{};
    }
    return packer;
  }

  template <class T>
  const msgpack::object& operator()(const msgpack::object& packed, T& value) const {
    if constexpr (Described<T> || (!StandardValue<T> && PlainStruct<T>)) {
      unpack_fields(packed, value);
    } else if constexpr (std::is_enum_v<T>) {
      using Number = std::underlying_type_t<T>;
      const auto number = packed.as<decltype(+Number{})>();
      if (+static_cast<Number>(number) != number) throw msgpack::type_error{};
      value = static_cast<T>(number);
    } else if constexpr (PathLike<T>) {
      value = packed.as<typename T::string_type>();
    } else if constexpr (is_instance_of<T, std::chrono::duration>) {
      value = T{packed.as<typename T::rep>()};
    } else if constexpr (is_instance_of<T, std::chrono::time_point>) {
      value = T{typename T::duration{packed.as<typename T::rep>()}};
    } else if constexpr (std::is_same_v<T, std::chrono::year_month_day>) {
      value = date_in(packed);
    } else if constexpr (is_instance_of<T, std::variant>) {
      const std::size_t index = alternative_in(packed);
      unpack_alternative(index, packed.via.array.ptr[1], value);
    } else if constexpr (!std::is_same_v<T, std::monostate>) {
      CannotSend<T>{};
    }
    return packed;  // NOLINT(*-return-const-ref-from-parameter): msgpack requires it.
  }

 private:
  template <class Stream, class T>
  static void pack_fields(msgpack::packer<Stream>& packer, const T& value) {
    packer.pack_map(static_cast<std::uint32_t>(FieldsOf<T>::names.size()));
    FieldsOf<T>::visit(value, [&](const auto&... fields) {
      [[maybe_unused]] std::size_t index = 0;
      (packer.pack(FieldsOf<T>::names[index++]).pack(fields), ...);
    });
  }

  template <class T>
  static void unpack_fields(const msgpack::object& packed, T& value) {
    FieldsOf<T>::visit(value, [&](auto&... fields) {
      [[maybe_unused]] std::size_t index = 0;
      ((unpack_field(field_of(packed, FieldsOf<T>::names[index], index), fields), ++index), ...);
    });
  }

  template <class Field>
  static void unpack_field(const msgpack::object* packed, Field& field) {
    if (packed != nullptr) {
      msgpack::v1::type::convert_helper(*packed, field);
    } else if (!is_instance_of<Field, std::optional>) {
      throw msgpack::type_error{};
    }
  }

  template <std::size_t Index = 0, class Variant>
  static void unpack_alternative(std::size_t index, const msgpack::object& packed, Variant& value) {
    if constexpr (Index == std::variant_size_v<Variant>) {
      throw msgpack::type_error{};
    } else if (index == Index) {
      value.template emplace<Index>(packed.as<std::variant_alternative_t<Index, Variant>>());
    } else {
      unpack_alternative<Index + 1>(index, packed, value);
    }
  }
};

/// An optional or a smart pointer. msgpack packs an empty one as nil, and any other as what it holds.
template <class T>
concept Nullable = is_instance_of<T, std::optional> || is_instance_of<T, std::unique_ptr> ||
                   is_instance_of<T, std::shared_ptr>;

template <class T>
concept MayPackAsNil = Nullable<T> || requires { typename T::PacksEmptyAsNil; };

/// For the nullables that msgpack would change: those whose content may be nil too, or of a derived class.
/// A nil that lies n levels down is an extension that holds n.
struct NullableAdaptor {
  static constexpr std::int8_t extension = 2;

  template <class Stream, class T>
  msgpack::packer<Stream>& operator()(msgpack::packer<Stream>& packer, const T& value) const {
    const std::optional<char> depth = depth_of_nil(value);
    if (depth == 0) return packer.pack_nil();
    if (depth) return packer.pack_ext(1, extension).pack_ext_body(&*depth, 1);
    refuse_slicing<std::remove_cvref_t<decltype(*value)>>(*value);
    return packer.pack(*value);
  }

  template <class T>
  const msgpack::object& operator()(const msgpack::object& packed, T& value) const {
    if (packed.is_nil()) {
      value = T{};
    } else if (packed.type == msgpack::type::EXT && packed.via.ext.type() == extension) {
      make_nil_at(*packed.via.ext.data(), value);
    } else {
      hold(value, packed.as<std::remove_cvref_t<decltype(*value)>>());
    }
    return packed;  // NOLINT(*-return-const-ref-from-parameter): msgpack requires it.
  }

 private:
  template <class T>
  static std::optional<char> depth_of_nil([[maybe_unused]] const T& value) {
    if constexpr (Nullable<T>) {
      if (!value) return 0;
      if (const std::optional<char> inner = depth_of_nil(*value)) return static_cast<char>(*inner + 1);
    } else if constexpr (MayPackAsNil<T>) {
      if (!value.valid()) return 0;
    }
    return std::nullopt;
  }

  template <class T>
  static void make_nil_at([[maybe_unused]] int depth, [[maybe_unused]] T& value) {
    if constexpr (Nullable<T>) {
      using Inner = std::remove_cvref_t<decltype(*value)>;
      if constexpr (MayPackAsNil<Inner>) {
        if (depth == 0) return;
        Inner inner;
        make_nil_at(depth - 1, inner);
        hold(value, std::move(inner));
      }
    }
  }

  template <class T, class Inner>
  static void hold(T& value, Inner inner) {
    if constexpr (is_instance_of<T, std::optional>) {
      value.emplace(std::move(inner));
    } else {
      value = std::make_unique<Inner>(std::move(inner));
    }
  }
};

template <class T>
concept NeedsNullableAdaptor = MayPackAsNil<T> || std::is_polymorphic_v<T>;

/// Whether neither msgpack nor the program has an adaptor for T.
template <class T>
concept LeftToTroupe = std::is_base_of_v<LastAdaptor, msgpack::adaptor::pack<T>>;

/// False, after a compile error, if T has no encoding at all.
template <class T>
constexpr bool check_sendable() {
  if constexpr (LeftToTroupe<T>) {
    if constexpr (!Described<T> && !StandardValue<T> && !PlainStruct<T>) return sizeof(CannotSend<T>) == 0;
  }
  return true;
}

}  // namespace troupe::detail

namespace msgpack {  // NOLINT(*-concat-nested-namespaces): the next one is a macro.
MSGPACK_API_VERSION_NAMESPACE(v1) {
  namespace adaptor {

  template <class T>
    requires(!troupe::detail::HasOwnPacking<T>)
  struct pack<T> : troupe::detail::LastAdaptor {};
  template <class T>
    requires(!troupe::detail::HasOwnPacking<T>)
  struct convert<T> : troupe::detail::LastAdaptor {};

  template <troupe::detail::MayPackAsNil T>
  struct pack<std::optional<T>> : troupe::detail::NullableAdaptor {};
  template <troupe::detail::MayPackAsNil T>
  struct convert<std::optional<T>> : troupe::detail::NullableAdaptor {};
  template <troupe::detail::NeedsNullableAdaptor T>
  struct pack<std::unique_ptr<T>> : troupe::detail::NullableAdaptor {};
  template <troupe::detail::MayPackAsNil T>
  struct convert<std::unique_ptr<T>> : troupe::detail::NullableAdaptor {};
  template <troupe::detail::NeedsNullableAdaptor T>
  struct pack<std::shared_ptr<T>> : troupe::detail::NullableAdaptor {};
  template <troupe::detail::MayPackAsNil T>
  struct convert<std::shared_ptr<T>> : troupe::detail::NullableAdaptor {};

  }  // namespace adaptor
}
}  // namespace msgpack
