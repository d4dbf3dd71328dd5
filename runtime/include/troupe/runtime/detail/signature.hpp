#pragma once

// What the templates know of a registered function: its parameters, its result, and how arguments bind.

#include <troupe/runtime/async.hpp>
#include <troupe/runtime/future.hpp>
#include <troupe/runtime/stream.hpp>

#include <array>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

namespace troupe {
class Context;
}

namespace troupe::detail {

template <class... Ts>
struct Types {};

/// Identifies a function, method or actor class within one program, by its address.
struct CodeKey {
  std::string_view spelling;
};
template <auto Callee, class Class>
constexpr std::string_view spelling_of() {
  return __PRETTY_FUNCTION__;
}
template <auto Callee, class Class = void>
inline constexpr CodeKey code_key{spelling_of<Callee, Class>()};

template <class R>
struct Awaited {
  using Type = std::remove_cvref_t<R>;
};
template <class T>
struct Awaited<Async<T>> {
  using Type = T;
};

template <class P>
inline constexpr bool is_sendable =
    !std::is_pointer_v<std::decay_t<P>> &&
    (!std::is_lvalue_reference_v<P> || std::is_const_v<std::remove_reference_t<P>>);

template <class R, class... Ps>
struct Outputs {
  static_assert((is_sendable<Ps> && ...),
                "troupe: parameters travel between processes, so take them by value or const reference");
  static constexpr bool streams = false;
  static constexpr bool is_coroutine = !std::is_same_v<typename Awaited<R>::Type, std::remove_cvref_t<R>>;
  using Result = typename Awaited<R>::Type;
  using Handle = Future<Result>;
  using Parameters = Types<std::remove_cvref_t<Ps>...>;
};
template <class R, class T, class... Ps>
struct Outputs<R, Yield<T>&, Ps...> : Outputs<R, Ps...> {
  static_assert(std::is_void_v<typename Awaited<R>::Type>, "troupe: a function that yields returns void");
  static constexpr bool streams = true;
  using Result = T;
  using Handle = Stream<T>;
};

template <class R, class... Ps>
struct Shape : Outputs<R, Ps...> {
  static constexpr bool takes_context = false;
};
template <class R, class... Ps>
struct Shape<R, Context&, Ps...> : Outputs<R, Ps...> {
  static constexpr bool takes_context = true;
};

template <class R, class... Ps>
Shape<R, Ps...> shape_of(R (*)(Ps...));
template <class R, class C, class... Ps>
Shape<R, Ps...> shape_of(R (C::*)(Ps...));
template <class R, class C, class... Ps>
Shape<R, Ps...> shape_of(R (C::*)(Ps...) const);
template <class Lambda>
auto shape_of(Lambda) -> decltype(shape_of(&Lambda::operator()));

template <class Member, class Class>
Class class_of(Member Class::*);
template <auto Method>
using ClassOf = decltype(class_of(Method));

/// False, after a compile error, unless an actor of `Class` has `Method`.
template <auto Method, class Class>
constexpr bool check_method_of() {
  constexpr bool has_it = requires { requires std::is_base_of_v<ClassOf<Method>, Class>; };
  static_assert(has_it, "troupe: this method is not of the actor's class; on an Actor<A>, call &A::method");
  return has_it;
}

template <auto Callee>
using ShapeOf = decltype(shape_of(Callee));

/// What calling `Callee` returns: a Future or a Stream.
template <auto Callee>
using HandleOf = typename ShapeOf<Callee>::Handle;

/// One argument of a call: a value to encode now, or a future that stands in for it.
struct Argument {
  Encodable value;
  const ObjectRef* future = nullptr;
};
using Arguments = std::span<const Argument>;

template <class Given, class Parameter>
concept Binds =
    std::is_same_v<std::remove_cvref_t<Given>, Future<Parameter>> || std::is_convertible_v<Given, Parameter>;

/// `given` itself if it can be sent as it is, and otherwise its conversion to the parameter's type.
template <class Parameter, class Given>
decltype(auto) converted(Given&& given) {
  using Plain = std::remove_cvref_t<Given>;
  if constexpr (std::is_same_v<Plain, Parameter> || std::is_same_v<Plain, Future<Parameter>>) {
    return std::as_const(given);
  } else {
    if constexpr (std::is_class_v<Plain> && std::is_base_of_v<Parameter, Plain>)
      refuse_slicing<Parameter>(given);
    return static_cast<Parameter>(std::forward<Given>(given));
  }
}

template <class Parameter, class Given>
Argument as_argument(const Given& given) {
  if constexpr (std::is_same_v<Given, Parameter>) {
    return {.value = Encodable{&given}};
  } else {
    return {.future = &given.object()};
  }
}

/// Checks the arguments against the parameters and passes them, erased, to `submit`.
template <class... Ps, class Submit, class... Given>
ObjectRef bind_arguments(Types<Ps...> /*parameters*/, Submit submit, Given&&... given) {
  if constexpr (sizeof...(Ps) != sizeof...(Given)) {
    static_assert(sizeof...(Ps) == sizeof...(Given), "troupe: wrong number of arguments for this function");
  } else if constexpr (!(Binds<Given, Ps> && ...)) {
    static_assert(sizeof...(Ps) != sizeof...(Given),
                  "troupe: an argument has the wrong type: pass the parameter's type or a Future of it");
  } else {
    return submit(
        std::array<Argument, sizeof...(Ps)>{as_argument<Ps>(converted<Ps>(std::forward<Given>(given)))...});
  }
  return nullptr;
}

/// The type that a constructor argument travels as.
template <class T>
struct Sent {
  using Type = std::conditional_t<std::is_convertible_v<T, std::string_view>, std::string, T>;
};
template <class T>
struct Sent<Future<T>> {
  using Type = T;
};

template <class Options, class... Given>
inline constexpr bool starts_with = false;
template <class Options, class First, class... Rest>
inline constexpr bool starts_with<Options, First, Rest...> =
    std::is_same_v<std::remove_cvref_t<First>, Options>;

}  // namespace troupe::detail
