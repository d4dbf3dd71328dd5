#pragma once

// Describes a type down to the names of its fields, so that two builds can tell whether they agree on it.

#include <troupe/runtime/detail/codec.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <typeinfo>
#include <utility>

namespace troupe::detail {

/// Schemas are sent and stored, so new kinds go at the end.
enum class TypeKind : std::uint8_t {
  Simple,     ///< Its name says all: a number, a text or a time.
  Opaque,     ///< A struct whose fields cannot be seen.
  Container,  ///< A template, with the types that it holds as its parts.
  Optional,
  Variant,
  NamedFields,    ///< They travel with their names.
  OrderedFields,  ///< They travel by position.
  Enum,
  Handle,  ///< A future or an actor, with the type that it stands for as its part.
};

class SchemaWriter;

struct TypeRef {
  const std::type_info* type = nullptr;
  void (*describe)(SchemaWriter&) = nullptr;  ///< Null for a simple type.
};

/// Takes the description of one type.
class SchemaWriter {
 public:
  virtual void set_kind(TypeKind kind) = 0;
  virtual void add_part(TypeRef type, std::string_view name = {}) = 0;
  /// Names the parts so far, from the text of a macro's arguments.
  virtual void name_parts(std::string_view list) = 0;
  /// `spelling` lists the values as the compiler writes them.
  virtual void add_enumerators(std::string_view spelling, std::span<const int> values) = 0;

 protected:
  ~SchemaWriter() = default;
};

template <class T>
void describe(SchemaWriter& schema);

template <class T>
inline constexpr bool is_simple_type =
    std::is_arithmetic_v<T> || std::is_void_v<T> || std::is_same_v<T, std::string>;

template <class T>
TypeRef type_ref() {
  if constexpr (is_simple_type<T>) {
    return {&typeid(T)};
  } else {
    return {&typeid(T), &describe<std::remove_cv_t<T>>};
  }
}

template <class... Parts>
void describe_parts(SchemaWriter& schema, TypeKind kind) {
  schema.set_kind(kind);
  (schema.add_part(type_ref<Parts>()), ...);
}
template <template <class...> class Template, class... Parts>
void describe_arguments(SchemaWriter& schema, TypeKind kind, const Template<Parts...>* /*type*/) {
  describe_parts<Parts...>(schema, kind);
}

#if defined(__clang__) && __clang_major__ >= 16 && __clang_major__ < 20
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wenum-constexpr-conversion"  // Later versions let `requires` ask.
#endif
/// An enum with no fixed type has only the values that its enumerators' bits allow.
template <class Enum, int Value>
concept CanHold = (std::is_signed_v<std::underlying_type_t<Enum>> || Value >= 0) &&
                  static_cast<int>(static_cast<std::underlying_type_t<Enum>>(Value)) == Value &&
                  requires { typename std::integral_constant<Enum, static_cast<Enum>(Value)>; };

template <class Enum, int... Values>
void add_enumerators(SchemaWriter& schema) {
  static constexpr std::array<int, sizeof...(Values)> values{Values...};
  schema.add_enumerators(spelling_of_values<static_cast<Enum>(Values)...>(), values);
}

/// Tries `Count` values, from `First` in steps of `Step`, or as many as the enum can hold.
template <class Enum, int First, int Step, int Count>
void describe_enum_range([[maybe_unused]] SchemaWriter& schema) {
  if constexpr (CanHold<Enum, First + (Step * (Count - 1))>) {
    [&]<int... Index>(std::integer_sequence<int, Index...>) {
      add_enumerators<Enum, (First + (Step * Index))...>(schema);
    }(std::make_integer_sequence<int, Count>{});
  } else if constexpr (Count > 1) {
    describe_enum_range<Enum, First, Step, Count / 2>(schema);
  }
}

/// C++ cannot list enumerators, so this tries the values from -128 to 1,024, and larger powers of two.
template <class Enum>
void describe_enum(SchemaWriter& schema) {
  schema.set_kind(TypeKind::Enum);
  describe_enum_range<Enum, 0, 1, 1024>(schema);
  describe_enum_range<Enum, -1, -1, 128>(schema);
  [&]<int... Bit>(std::integer_sequence<int, Bit...>) {
    (describe_enum_range<Enum, (1024 << Bit), 1, 1>(schema), ...);
  }(std::make_integer_sequence<int, 21>{});
}
#if defined(__clang__) && __clang_major__ >= 16 && __clang_major__ < 20
#pragma clang diagnostic pop
#endif

struct NoOutput {
  void write(const char* /*bytes*/, std::size_t /*count*/) {}
};

/// Stands in for the packer of MSGPACK_DEFINE and its kin, and describes each field in place of packing it.
class FieldDescriber : public msgpack::packer<NoOutput> {
 public:
  FieldDescriber(SchemaWriter& schema, NoOutput& output)
      : msgpack::packer<NoOutput>{output}, schema_{schema} {}

  FieldDescriber& pack_array(std::size_t /*count*/) {
    schema_.set_kind(TypeKind::OrderedFields);
    return *this;
  }
  FieldDescriber& pack_map(std::size_t /*count*/) {
    schema_.set_kind(TypeKind::NamedFields);
    has_keys_ = true;
    return *this;
  }
  template <class Field>
  FieldDescriber& pack([[maybe_unused]] const Field& field) {
    if (!has_keys_ || std::exchange(has_key_, !has_key_)) {
      schema_.add_part(type_ref<Field>(), key_);
    } else if constexpr (std::is_convertible_v<const Field&, std::string_view>) {
      key_ = field;
    }
    return *this;
  }

 private:
  SchemaWriter& schema_;
  bool has_keys_ = false;
  bool has_key_ = false;
  std::string_view key_;
};

template <class T>
concept PackedByMacro = requires(const T& value, msgpack::object* packed, msgpack::zone& zone) {
  value.template msgpack_object<msgpack::object>(packed, zone);
};

template <class T>
void describe_self_packing(SchemaWriter& schema) {
  refuse_inherited_packing<T>();
  schema.set_kind(TypeKind::Opaque);
  if constexpr (requires { T::describe_schema(schema); }) {
    T::describe_schema(schema);
  } else if constexpr (PackedByMacro<T> && requires { T{}; }) {
    NoOutput output;
    FieldDescriber describer{schema, output};
    T{}.msgpack_pack(describer);
    if constexpr (requires { T::troupe_field_names(); }) schema.name_parts(T::troupe_field_names());
  }
}

/// For a type that one of msgpack's own adaptors packs.
template <class T>
void describe_standard([[maybe_unused]] SchemaWriter& schema) {
  if constexpr (is_instance_of<T, std::optional>) {
    describe_parts<typename T::value_type>(schema, TypeKind::Optional);
  } else if constexpr (Nullable<T>) {
    describe_parts<typename T::element_type>(schema, TypeKind::Container);
  } else if constexpr (is_instance_of<T, std::pair> || is_instance_of<T, std::tuple>) {
    describe_arguments(schema, TypeKind::Container, static_cast<const T*>(nullptr));
  } else if constexpr (std::is_array_v<T>) {
    describe_parts<std::remove_extent_t<T>>(schema, TypeKind::Container);
  } else if constexpr (requires { typename T::mapped_type; }) {
    describe_parts<typename T::key_type, typename T::mapped_type>(schema, TypeKind::Container);
  } else if constexpr (requires { typename T::value_type; }) {
    describe_parts<typename T::value_type>(schema, TypeKind::Container);
  }
}

template <class T>
void describe_fields(SchemaWriter& schema) {
  schema.set_kind(TypeKind::NamedFields);
  FieldsOf<T>::visit(unconstructed<T>.value, [&]<class... Field>(const Field&... /*fields*/) {
    [[maybe_unused]] std::size_t index = 0;
    (schema.add_part(type_ref<Field>(), FieldsOf<T>::names[index++]), ...);
  });
}

template <class T>
void describe([[maybe_unused]] SchemaWriter& schema) {
  if constexpr (std::is_enum_v<T>) {
    describe_enum<T>(schema);
  } else if constexpr (!std::is_base_of_v<msgpack::v1::adaptor::pack<T>, msgpack::adaptor::pack<T>>) {
    schema.set_kind(TypeKind::Opaque);  // The program has its own adaptor.
  } else if constexpr (HasOwnPacking<T>) {
    describe_self_packing<T>(schema);
  } else if constexpr (!LeftToTroupe<T>) {
    describe_standard<T>(schema);
  } else if constexpr (is_instance_of<T, std::variant>) {
    describe_arguments(schema, TypeKind::Variant, static_cast<const T*>(nullptr));
  } else if constexpr (Described<T> || (!StandardValue<T> && PlainStruct<T>)) {
    describe_fields<T>(schema);
  } else {
    check_sendable<T>();
  }
}

/// For the elements of an array, which travel as they lie in memory.
template <class T>
void describe_memory_layout(SchemaWriter& schema) {
  if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
    describe_parts<T>(schema, TypeKind::Container);
  } else {
    schema.set_kind(TypeKind::Opaque);
    schema.add_part({&typeid(char[sizeof(T)])});  // NOLINT(*-avoid-c-arrays): only its name is used.
  }
}

}  // namespace troupe::detail
