#pragma once

#include <cstdint>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "protocol/wire.hpp"

namespace troupe::detail {

/// Saves the head's state, or loads it into newly constructed objects. A class lists its members once, in
/// `persist`, for both directions. A plain struct needs no list. Pointers are left out.
///
/// The bytes are read only by another start of the same executable, so they have no version.
class Snapshot {
 public:
  /// For saving.
  Snapshot() = default;
  /// For loading. `saved` must outlive this.
  explicit Snapshot(std::string_view saved) : unread_{saved} {}

  [[nodiscard]] bool is_loading() const { return unread_.has_value(); }
  [[nodiscard]] std::string_view saved() const { return written_.bytes(); }

  template <class... Members>
  void operator()(Members&... members) {
    (visit(members), ...);
  }

 private:
  template <class T>
  void visit(T& value) {
    if constexpr (requires { value.persist(*this); }) {
      value.persist(*this);
    } else if constexpr (wire::is_a<T, std::optional>) {
      bool has_value = value.has_value();
      visit(has_value);
      if (has_value) visit(value ? *value : value.emplace());
    } else if constexpr (wire::is_a<T, std::pair>) {
      // A map's key is const, and saving does not change it.
      (*this)(const_cast<std::remove_const_t<typename T::first_type>&>(value.first), value.second);
    } else if constexpr (std::is_pointer_v<T>) {
      return;
    } else if constexpr (wire::Text<T> || wire::Scalar<T>) {
      if (unread_) {
        wire::get(*unread_, value);
      } else {
        wire::put(written_, value);
      }
    } else if constexpr (std::ranges::range<T>) {
      if (unread_) {
        load_elements(value);
      } else {
        save_elements(value);
      }
    } else {
      wire::visit_fields(value, [this](auto&... fields) { (*this)(fields...); });
    }
  }

  template <class Container>
  void save_elements(Container& container) {
    wire::put(written_, static_cast<std::uint32_t>(container.size()));
    for (const auto& element : container) visit(const_cast<typename Container::value_type&>(element));
  }

  template <class Container>
  void load_elements(Container& container) {
    for (std::uint32_t left = wire::get_count(*unread_); left > 0; --left) {
      if constexpr (requires { typename Container::mapped_type; }) {
        typename Container::key_type key{};
        visit(key);
        visit(container.emplace_hint(container.end(), std::move(key), typename Container::mapped_type{})
                  ->second);
      } else {
        typename Container::value_type element{};
        visit(element);
        container.insert(container.end(), std::move(element));
      }
    }
  }

  wire::Output written_;
  std::optional<std::string_view> unread_;
};

}  // namespace troupe::detail
