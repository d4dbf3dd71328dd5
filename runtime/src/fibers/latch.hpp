#pragma once

#include "fibers/fibers.hpp"

namespace troupe::detail {

/// Suspends the fiber that made it, until any thread opens it. Neither cancellation nor a lost cluster ends
/// the wait, so whoever opens it may use the fiber's stack until then. Needs the loop's lock.
class Latch {
 public:
  explicit Latch(Fibers& fibers)
      : fibers_{fibers}, fiber_{fibers.current()}, fiber_call_{fibers.fiber_call()} {}

  void wait();
  void open();
  [[nodiscard]] EventLoop& loop() const { return fibers_.loop(); }

 private:
  Fibers& fibers_;
  Fiber* fiber_;
  FiberCall* fiber_call_;
  bool is_awaited_ = false;
  bool is_open_ = false;
};

}  // namespace troupe::detail
