#pragma once

#include <troupe/runtime/cluster_info.hpp>
#include <troupe/runtime/detail/signature.hpp>
#include <troupe/runtime/detail/type_text.hpp>

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

namespace troupe {

namespace detail {

/// The actor that a method runs on, or that a constructor fills. Empty for a task.
using Instance = std::shared_ptr<void>;

/// A registered function, method or constructor.
struct Callable {
  std::string signature;
  std::size_t parameters = 0;
  bool streams = false;
  void (*run)(Invocation&, Context&, Instance&) = nullptr;
};

class CodeTable;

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
  return {.signature = (Form::streams ? "stream of " : "") + signature_text<typename Form::Result, Ps...>(),
          .parameters = sizeof...(Ps),
          .streams = Form::streams,
          .run = &run_callee<Callee, Class, Ps...>};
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

}  // namespace detail

/// The functions and actor classes of a program, by name. Fill it the same way in every process, before
/// `serve_if_worker`. Adding the same thing twice under one name changes nothing; giving a name to two
/// things throws AlreadyExists.
class Registry {
 public:
  /// Adds the methods of one actor class.
  template <class Class>
  class ActorClass {
   public:
    ActorClass(Registry& registry, std::string name) : registry_{registry}, name_{std::move(name)} {}

    template <auto Method>
    ActorClass& add(std::string_view name) {
      registry_.insert(detail::code_key<Method, Class>, name_ + "." + std::string{name},
                       detail::callable_of<Method, Class>(typename detail::ShapeOf<Method>::Parameters{}));
      return *this;
    }

   private:
    Registry& registry_;
    std::string name_;
  };

  Registry();
  Registry(const Registry& other);
  Registry& operator=(const Registry& other);
  ~Registry();

  template <auto Function>
  Registry& add(std::string_view name) {
    insert(detail::code_key<Function>, std::string{name},
           detail::callable_of<Function, void>(typename detail::ShapeOf<Function>::Parameters{}));
    return *this;
  }

  /// Adds an actor class. `Parameters` are its constructor's, without a leading `Context&`.
  template <class Class, class... Parameters>
  ActorClass<Class> add_actor(std::string_view name) {
    static_assert(std::is_constructible_v<Class, Parameters...> ||
                      std::is_constructible_v<Class, Context&, Parameters...>,
                  "troupe: list the constructor's parameter types: add_actor<Class, int, std::string>(name)");
    insert(detail::code_key<0, Class>, std::string{name},
           {.signature = detail::signature_text<void, Parameters...>(),
            .parameters = sizeof...(Parameters),
            .run = &detail::run_constructor<Class, Parameters...>});
    return {*this, std::string{name}};
  }

  /// Adds a function that each worker runs once, before any call, with `StartOptions::settings`. If it
  /// throws, the calls that needed the worker fail with its message.
  Registry& add_setup(std::function<void(const Settings&)> setup);

  [[nodiscard]] const detail::CodeTable& table() const { return *table_; }

 private:
  void insert(const detail::CodeKey& key, std::string name, detail::Callable callable);

  std::unique_ptr<detail::CodeTable> table_;
};

}  // namespace troupe
