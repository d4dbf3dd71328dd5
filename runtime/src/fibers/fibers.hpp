#pragma once

#include <troupe/runtime/monitoring_info.hpp>

#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "protocol/address.hpp"

namespace troupe::detail {

class CoroutineScope;
class EventLoop;
struct Fiber;
class Object;

/// A fiber's wait for `needed` of some objects.
struct ObjectWait {
  std::span<const std::shared_ptr<Object>> objects;
  std::size_t needed = 1;
  Time since;
};

/// The interface by which a wait reaches the call that its fiber runs. A call with coroutines has several
/// fibers.
class FiberCall {
 public:
  virtual ~FiberCall() = default;
  [[nodiscard]] virtual ObjectId id() const = 0;
  /// Such as "Shard.put on actor 'kv'".
  [[nodiscard]] virtual std::string title() const = 0;
  [[nodiscard]] virtual bool cancelled() const = 0;
  /// `on_time`: it has a timeout to keep, which another task on this thread could make it miss.
  virtual void on_suspend(bool on_time) = 0;
  virtual void on_resume(bool on_time) = 0;
  /// One of its fibers begins or ceases to wait at a Latch.
  virtual void on_latch(bool waits) = 0;
  virtual CoroutineScope& coroutines() = 0;
  virtual void on_child() = 0;

  std::vector<const ObjectWait*> object_waits;  ///< Of its suspended fibers.
};

/// Jobs that take turns on one thread, each with a stack of its own. Only that thread may start, resume and
/// suspend.
class Fibers {
 public:
  /// `loop`'s lock serialises access.
  explicit Fibers(EventLoop& loop);
  Fibers(const Fibers&) = delete;
  Fibers& operator=(const Fibers&) = delete;
  ~Fibers();

  /// Runs `job`, which must not throw, until it ends or suspends.
  void start(std::function<void()> job, FiberCall* fiber_call = nullptr);
  /// Queues `job` for `run_next`.
  void post(std::function<void()> job, FiberCall* fiber_call = nullptr) {
    posted_.emplace_back(std::move(job), fiber_call);
  }
  /// Resumes a woken fiber, or else starts a posted job. False if there was neither.
  bool run_next();
  [[nodiscard]] bool has_next() const { return !woken_.empty() || !posted_.empty(); }
  [[nodiscard]] std::size_t unfinished() const { return all_.size() - idle_.size(); }

  /// The calling fiber, or null if the caller is not on one of these. Needs no serialising.
  [[nodiscard]] Fiber* current() const;
  [[nodiscard]] FiberCall* fiber_call() const;
  /// The owner of the calling fiber, or null if the caller is not on a fiber. Needs no serialising.
  static Fibers* of_caller();
  [[nodiscard]] EventLoop& loop() const { return loop_; }

  /// From a fiber: throws LimitExceeded if it runs a continuation, and too many wait already.
  void check_room_to_wait() const;
  /// From a fiber: returns after a `wake`, or after `wake_overdue` past the deadline. Wakes may be
  /// spurious, so check the condition again.
  void suspend(Time deadline, bool on_time);
  /// Does nothing unless `fiber` is suspended. A Fiber* stays valid as long as this object.
  void wake(Fiber* fiber);
  void wake_all();
  void wake_all_of(const FiberCall& fiber_call);
  /// Returns the next deadline.
  Time wake_overdue(Time now);

  /// Returns the stacks of up to `most` suspended fibers.
  [[nodiscard]] std::vector<FiberSnapshot> snapshots(std::size_t most) const;

 private:
  void enter(Fiber& fiber);

  EventLoop& loop_;
  std::vector<std::unique_ptr<Fiber>> all_;
  std::vector<Fiber*> idle_;
  std::deque<Fiber*> woken_;
  std::deque<std::pair<std::function<void()>, FiberCall*>> posted_;
  std::set<std::pair<Time, std::size_t>> deadlines_;  ///< With each fiber's place in `all_`.
};

}  // namespace troupe::detail
