#pragma once

#include <condition_variable>
#include <coroutine>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <type_traits>
#include <utility>
#include <variant>

namespace troupe {

namespace detail {

template <class T>
struct AsyncState {
  std::mutex mutex;
  std::condition_variable finished;
  bool done = false;
  std::coroutine_handle<> awaiter;
  std::optional<std::conditional_t<std::is_void_v<T>, std::monostate, T>> value;
  std::exception_ptr error;
};

template <class T>
struct AsyncReturn {
  std::shared_ptr<AsyncState<T>> state = std::make_shared<AsyncState<T>>();
  void return_value(T value) { state->value.emplace(std::move(value)); }
};

template <>
struct AsyncReturn<void> {
  std::shared_ptr<AsyncState<void>> state = std::make_shared<AsyncState<void>>();
  void return_void() const { state->value.emplace(); }
};

}  // namespace detail

/// The return type of a coroutine that awaits futures. It starts at once. A task or method that
/// returns `Async<T>` gives its callers a `Future<T>`.
template <class T = void>
class [[nodiscard]] Async {
 public:
  struct promise_type : detail::AsyncReturn<T> {  // NOLINT(*-identifier-naming): the language's name.
    Async get_return_object() { return Async{this->state}; }
    std::suspend_never initial_suspend() noexcept { return {}; }
    void unhandled_exception() { this->state->error = std::current_exception(); }
    std::suspend_never final_suspend() noexcept {
      std::unique_lock lock{this->state->mutex};
      this->state->done = true;
      const std::coroutine_handle<> awaiter = this->state->awaiter;
      lock.unlock();
      this->state->finished.notify_all();
      if (awaiter) awaiter.resume();
      return {};
    }
  };

  /// Blocks until the coroutine has ended, and moves out its result or throws its exception.
  T get() {
    std::unique_lock lock{state_->mutex};
    state_->finished.wait(lock, [this] { return state_->done; });
    if (!state_->value) std::rethrow_exception(state_->error);
    if constexpr (!std::is_void_v<T>) return std::move(*state_->value);
  }

  [[nodiscard]] bool await_ready() const { return false; }
  bool await_suspend(std::coroutine_handle<> awaiter) {
    const std::lock_guard lock{state_->mutex};
    state_->awaiter = awaiter;
    return !state_->done;
  }
  T await_resume() { return get(); }

 private:
  explicit Async(std::shared_ptr<detail::AsyncState<T>> state) : state_{std::move(state)} {}

  std::shared_ptr<detail::AsyncState<T>> state_;
};

}  // namespace troupe
