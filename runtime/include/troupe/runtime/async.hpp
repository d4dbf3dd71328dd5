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
#include <vector>

namespace troupe {

namespace detail {

/// Lets a call wait while its worker runs others.
class Latch;
/// Null on a thread that runs no calls or continuations.
std::shared_ptr<Latch> latch_for_this_fiber();
void wait_at_latch(Latch& latch);
void open_latch(Latch& latch);
/// Only for comparing. Null outside a task or method.
const void* call_of_this_fiber();

template <class T>
struct AsyncState {
  std::mutex mutex;
  std::condition_variable finished;
  std::vector<std::shared_ptr<Latch>> waiting_fibers;
  const void* call = call_of_this_fiber();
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
/// returns `Async<T>` gives its callers a `Future<T>`. A call ends once all the coroutines that it
/// started have stopped awaiting futures.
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
      const auto waiting_fibers = std::move(this->state->waiting_fibers);
      lock.unlock();
      for (const auto& latch : waiting_fibers) detail::open_latch(*latch);
      this->state->finished.notify_all();
      if (awaiter) awaiter.resume();
      return {};
    }
  };

  /// Waits until the coroutine has ended, and moves out its result or throws its exception. Inside a
  /// task, the worker runs other tasks meanwhile.
  T get() {
    std::unique_lock lock{state_->mutex};
    if (const auto latch = state_->done ? nullptr : detail::latch_for_this_fiber()) {
      state_->waiting_fibers.push_back(latch);
      lock.unlock();
      detail::wait_at_latch(*latch);
      lock.lock();
    }
    state_->finished.wait(lock, [this] { return state_->done; });
    if (!state_->value) std::rethrow_exception(state_->error);
    if constexpr (!std::is_void_v<T>) return std::move(*state_->value);
  }

  [[nodiscard]] bool await_ready() const { return false; }
  bool await_suspend(std::coroutine_handle<> awaiter) {
    // The awaiter would go on as part of the other call, so it waits in `get` instead.
    if (state_->call != detail::call_of_this_fiber()) return false;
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
