#pragma once

// Turns a function, method or constructor into something that a worker can run on encoded arguments.

#include <troupe/runtime/detail/schema.hpp>
#include <troupe/runtime/detail/signature.hpp>
#include <troupe/runtime/detail/type_text.hpp>

#include <cstddef>
#include <memory>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>

namespace troupe::detail {

/// The actor that a method runs on, or that a constructor fills. Empty for a task.
using Instance = std::shared_ptr<void>;

/// A registered function, method or constructor.
struct Callable {
  std::string signature;
  std::size_t parameters = 0;
  bool streams = false;
  void (*run)(Invocation&, Context&, Instance&) = nullptr;
  void (*describe)(SchemaWriter&, TypeKind) = nullptr;  ///< Its result, and then its parameters.
};

template <class... Ps, std::size_t... Index>
std::tuple<Ps...> decode_arguments([[maybe_unused]] Invocation& invocation,
                                   std::index_sequence<Index...> /*indices*/) {
  return std::tuple<Ps...>{decode<Ps>(invocation.argument(Index))...};
}

template <auto Callee, class Class, class... Given>
decltype(auto) call_callee([[maybe_unused]] Instance& instance, Given&&... given) {
  if constexpr (std::is_void_v<Class>) {
    return Callee(std::forward<Given>(given)...);
  } else {
    return (static_cast<Class*>(instance.get())->*Callee)(std::forward<Given>(given)...);
  }
}

/// Keeps what is declared before it alive for as long as a call's coroutines may use it.
struct CoroutineGuard {
  ~CoroutineGuard() { invocation.join_coroutines(); }
  Invocation& invocation;
};

template <auto Callee, class Class, class... Ps>
void run_callee(Invocation& invocation, Context& context, Instance& instance) {
  using Form = ShapeOf<Callee>;
  auto arguments = decode_arguments<Ps...>(invocation, std::index_sequence_for<Ps...>{});
  Yield<std::conditional_t<Form::streams, typename Form::Result, int>> yield{invocation};
  const CoroutineGuard guard{invocation};
  const auto call = [&](auto&... values) -> decltype(auto) {
    if constexpr (Form::takes_context && Form::streams) {
      return call_callee<Callee, Class>(instance, context, yield, std::move(values)...);
    } else if constexpr (Form::takes_context) {
      return call_callee<Callee, Class>(instance, context, std::move(values)...);
    } else if constexpr (Form::streams) {
      return call_callee<Callee, Class>(instance, yield, std::move(values)...);
    } else {
      return call_callee<Callee, Class>(instance, std::move(values)...);
    }
  };
  deliver_result(
      [&]() -> decltype(auto) {
        if constexpr (Form::is_coroutine) {
          return std::apply(call, arguments).get();
        } else {
          return std::apply(call, arguments);
        }
      },
      [&](Encodable result) { invocation.finish(result); });
}

template <auto Callee, class Class, class... Ps>
Callable callable_of(Types<Ps...> /*parameters*/) {
  using Form = ShapeOf<Callee>;
  return {.signature = signature_text<typename Form::Result, Ps...>(),
          .parameters = sizeof...(Ps),
          .streams = Form::streams,
          .run = &run_callee<Callee, Class, Ps...>,
          .describe = &describe_parts<typename Form::Result, Ps...>};
}

template <class Class, class... Ps>
void run_constructor(Invocation& invocation, Context& context, Instance& instance) {
  instance = std::apply(
      [&](Ps&&... values) {
        if constexpr (std::is_constructible_v<Class, Ps...>) {
          return std::make_shared<Class>(std::move(values)...);
        } else {
          return std::make_shared<Class>(context, std::move(values)...);
        }
      },
      decode_arguments<Ps...>(invocation, std::index_sequence_for<Ps...>{}));
  invocation.finish(Encodable{});
}

}  // namespace troupe::detail
