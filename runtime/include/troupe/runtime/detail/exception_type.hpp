#pragma once

// How a registered exception crosses to another process.

#include <troupe/runtime/detail/schema.hpp>
#include <troupe/runtime/future.hpp>

#include <exception>
#include <stdexcept>
#include <string>
#include <tuple>
#include <type_traits>
#include <typeinfo>

namespace troupe::detail {

struct ExceptionType {
  const std::type_info* type = nullptr;
  void (*describe)(SchemaWriter&) = nullptr;
  /// Delivers the members of `error`. False if it is not of this type, or derived from it.
  bool (*pack)(const std::exception& error, const Deliver& deliver) = nullptr;
  /// `thrown` has the code and the text of the original.
  std::exception_ptr (*make)(const Error& thrown, const View& members) = nullptr;
};

/// The nearest base of E whose state Troupe restores.
template <class E>
using KnownBaseOf =
    std::conditional_t<std::is_base_of_v<Error, E>, Error,
                       std::conditional_t<std::is_base_of_v<std::runtime_error, E>, std::runtime_error,
                                          std::conditional_t<std::is_base_of_v<std::logic_error, E>,
                                                             std::logic_error, std::exception>>>;

/// Shows a member even if it lies in its base's padding.
template <class Base>
struct FilledUp : Base {
  std::array<char, alignof(Base) - 1> filler;
};

template <class E>
constexpr bool has_members_of_its_own() {
  if constexpr (std::is_final_v<E>) {
    return sizeof(E) > sizeof(KnownBaseOf<E>);
  } else {
    return sizeof(FilledUp<E>) > sizeof(FilledUp<KnownBaseOf<E>>);
  }
}

template <class E>
E exception_like(const Error& thrown) {
  using Base = KnownBaseOf<E>;
  E error = [&] {
    if constexpr (std::is_default_constructible_v<E>) {
      return E{};
    } else {
      return E(std::string{thrown.what()});
    }
  }();
  if constexpr (std::is_same_v<Base, Error>) {
    static_cast<Error&>(error) = thrown;
  } else if constexpr (!std::is_same_v<Base, std::exception>) {
    static_cast<Base&>(error) = Base{thrown.what()};
  }
  return error;
}

template <class E, auto... Members>
ExceptionType exception_type() {
  using Values = std::tuple<std::remove_cvref_t<decltype(std::declval<E&>().*Members)>...>;
  return {&typeid(E),
          [](SchemaWriter& schema) {
            schema.set_kind(TypeKind::OrderedFields);
            (schema.add_part(type_ref<std::remove_cvref_t<decltype(std::declval<E&>().*Members)>>(),
                             name_of<Members>),
             ...);
          },
          [](const std::exception& error, const Deliver& deliver) {
            const auto* own = dynamic_cast<const E*>(&error);
            if (own == nullptr) return false;
            const Values values{own->*Members...};
            deliver(Encodable{&values});
            return true;
          },
          [](const Error& thrown, const View& members) {
            E error = exception_like<E>(thrown);
            std::tie(error.*Members...) = decode<Values>(members);
            return std::make_exception_ptr(std::move(error));
          }};
}

}  // namespace troupe::detail
