#pragma once

#include <functional>
#include <utility>

namespace troupe {

/// A call that an actor has asked for with `Context::after` or `Context::every`. Dropping this does not
/// cancel it.
class Timer {
 public:
  Timer() = default;
  /// For Troupe's own use. Call `Context::after` or `Context::every` to get one.
  explicit Timer(std::function<void()> cancel) : cancel_{std::move(cancel)} {}

  /// No further call starts once this returns. Callable from any thread.
  void cancel() const {
    if (cancel_) cancel_();
  }

 private:
  std::function<void()> cancel_;
};

}  // namespace troupe
