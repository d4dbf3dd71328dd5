#pragma once

#include <troupe/runtime/context.hpp>
#include <troupe/runtime/future.hpp>

#include <exception>
#include <memory>
#include <type_traits>

namespace troupe {

namespace detail {

/// What the copies of a Promise share.
class PromiseState {
 public:
  explicit PromiseState(const Context& context);
  PromiseState(const PromiseState&) = delete;
  PromiseState& operator=(const PromiseState&) = delete;
  ~PromiseState();

  bool set_value(Encodable value);
  bool set_error(const std::exception_ptr& error);
  [[nodiscard]] const ObjectRef& object() const { return object_; }

 private:
  ObjectRef object_;
};

}  // namespace detail

/// Settles a future by hand, for example from another library's callback. Callable from any thread.
///
/// Copies share the future. If the last copy goes before it has settled, it fails with Cancelled. A promise
/// stays in its process, but its future can be passed on like any other.
template <class T>
class Promise {
 public:
  /// Makes a promise whose future has no value yet.
  explicit Promise(const Context& context) : state_{std::make_shared<detail::PromiseState>(context)} {}

  /// Returns the promise's future. It may be called many times, and always refers to the same result.
  [[nodiscard]] Future<T> future() const { return Future<T>{state().object()}; }

  /// The first outcome stands. These return false if the future has settled already, as by `cancel`.
  template <class Value = T>
    requires(!std::is_void_v<T>)
  /// Gives the future its value. Only the first value or error counts: `set_value` and `set_error` return
  /// false if the future already has one, for example because it was cancelled.
  bool set_value(const std::type_identity_t<Value>& value) const {
    return state().set_value(detail::Encodable{&value});
  }
  bool set_value() const
    requires std::is_void_v<T>
  {
    return state().set_value({});
  }
  /// `get()` then throws what it would for a task that threw `error`.
  bool set_error(const std::exception_ptr& error) const { return state().set_error(error); }

 private:
  [[nodiscard]] detail::PromiseState& state() const {
    if (!state_) throw InvalidArgument{"a Promise was used after it had been moved from"};
    return *state_;
  }

  std::shared_ptr<detail::PromiseState> state_;
};

}  // namespace troupe
