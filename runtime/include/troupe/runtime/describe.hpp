#pragma once

#include <troupe/runtime/detail/spelling.hpp>

#include <array>
#include <string_view>

namespace troupe {

/// Lists the members of a class to serialize. Members are matched by name.
template <auto... Members>
struct Fields {
  /// For Troupe's own use: the members' names, in order.
  static constexpr std::array<std::string_view, sizeof...(Members)> names{detail::name_of<Members>...};

  /// For Troupe's own use: calls `visit` once, with all the listed members of `value`.
  template <class T, class Visit>
  static constexpr void visit(T& value, Visit visit) {
    visit(value.*Members...);
  }
};

/// Makes a class sendable that is not a plain struct, and that you cannot change. It needs a default
/// constructor. Write this once, outside any namespace:
///
///     template <> struct troupe::Describe<lib::Pose> : troupe::Fields<&lib::Pose::x, &lib::Pose::y> {};
template <class T>
struct Describe {};

}  // namespace troupe
