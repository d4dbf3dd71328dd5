#pragma once

#include <coroutine>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>

#include "fibers/fibers.hpp"

namespace troupe::detail {

class Latch;

/// The coroutines of one call that await a future. Each goes on as part of that call, on a fiber of its own.
/// Needs the loop's lock.
class CoroutineScope : public std::enable_shared_from_this<CoroutineScope> {
 public:
  CoroutineScope(Fibers& fibers, FiberCall& call) : fibers_{fibers}, call_{call} {}

  /// Returns a function that resumes the coroutine, unless `resume_all` has. It may outlive this.
  std::function<void()> add(std::coroutine_handle<> coroutine, ObjectId awaited);
  /// For a call that has been cancelled: each `co_await` then throws.
  void resume_all();
  /// From the call's own fiber: waits until no coroutine is unfinished.
  void join();

  /// Those that await a future, and those that have been resumed and have not suspended or ended since.
  [[nodiscard]] std::size_t unfinished() const { return unfinished_; }

  struct Suspended {
    std::coroutine_handle<> coroutine;
    ObjectId awaited;
    Time since;
  };
  [[nodiscard]] const std::map<std::uint64_t, Suspended>& suspended() const { return suspended_; }

 private:
  void resume(std::uint64_t id);

  Fibers& fibers_;
  FiberCall& call_;
  std::map<std::uint64_t, Suspended> suspended_;
  std::uint64_t last_id_ = 0;
  std::size_t unfinished_ = 0;
  Latch* joiner_ = nullptr;
};

}  // namespace troupe::detail
