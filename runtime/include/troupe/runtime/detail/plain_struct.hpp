#pragma once

// Finds the fields of a plain struct, and their names.

#include <troupe/runtime/describe.hpp>

#include <msgpack/preprocessor/repetition/enum.hpp>
#include <msgpack/preprocessor/repetition/enum_params.hpp>
#include <msgpack/preprocessor/repetition/repeat_from_to.hpp>

#include <array>
#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>

namespace troupe::detail {

inline constexpr std::size_t most_plain_fields = 32;

// Each `{}` initialises exactly one field, even an array. So a struct takes every list up to its own length.
#define TROUPE_BRACES(depth, index, unused) \
  {                                         \
  }
// NOLINTBEGIN(*-macro-parentheses): each is one term of a sum.
#define TROUPE_TAKES(depth, count, unused)                   \
  +std::size_t {                                             \
    requires { T{MSGPACK_PP_ENUM(count, TROUPE_BRACES, )}; } \
  }
// NOLINTEND(*-macro-parentheses)
template <class T>
inline constexpr std::size_t plain_field_count = 0 MSGPACK_PP_REPEAT_FROM_TO(1, 34, TROUPE_TAKES, );
#undef TROUPE_TAKES
#undef TROUPE_BRACES

template <std::size_t Count>
struct FieldCount {};

template <class T, class Visit>
constexpr auto visit_plain(FieldCount<0> /*count*/, T& /*value*/, Visit visit) {
  return visit();
}
#define TROUPE_VISIT_PLAIN(depth, count, unused)                         \
  template <class T, class Visit>                                        \
  constexpr auto visit_plain(FieldCount<count>, T& value, Visit visit) { \
    auto& [MSGPACK_PP_ENUM_PARAMS(count, field)] = value;                \
    return visit(MSGPACK_PP_ENUM_PARAMS(count, field));                  \
  }
MSGPACK_PP_REPEAT_FROM_TO(1, 33, TROUPE_VISIT_PLAIN, )
#undef TROUPE_VISIT_PLAIN

template <class T>
struct AnyBaseOf {
  template <class Base>
    requires(std::is_base_of_v<Base, T> && !std::is_same_v<Base, T>)
  operator Base() const;
};

/// An aggregate with no base class, whose fields can all be made with `{}`.
template <class T>
concept PlainStruct = std::is_class_v<T> && std::is_aggregate_v<T> && requires { T{}; } && !requires {
  T{AnyBaseOf<T>{}};
} && plain_field_count<T> <= most_plain_fields && (plain_field_count<T> > 0 || std::is_empty_v<T>);

/// Gives the fields of a T addresses that are constants. No T is ever made in it.
template <class T>
union Unconstructed {
  constexpr Unconstructed() : nothing{} {}
  constexpr ~Unconstructed() {}  // NOLINT(*-use-equals-default): that would delete it.
  char nothing;
  T value;
};
template <class T>
inline constinit Unconstructed<T> unconstructed;

/// What `Fields` is to a described class.
template <class T>
struct PlainFields {
  using Count = FieldCount<plain_field_count<T>>;

  static constexpr auto addresses = visit_plain(Count{}, unconstructed<T>.value, [](auto&... fields) {
    return std::tuple{__builtin_addressof(fields)...};
  });
  static constexpr auto names = []<std::size_t... Index>(std::index_sequence<Index...>) {
    return std::array<std::string_view, sizeof...(Index)>{name_of<std::get<Index>(addresses)>...};
  }(std::make_index_sequence<plain_field_count<T>>{});

  template <class Value, class Visit>
  static void visit(Value& value, Visit visit) {
    visit_plain(Count{}, value, visit);
  }
};

template <class T>
concept Described = requires { Describe<T>::names; };

template <class T>
using FieldsOf = std::conditional_t<Described<T>, Describe<T>, PlainFields<T>>;

}  // namespace troupe::detail
