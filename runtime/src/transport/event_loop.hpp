#pragma once

#include <functional>
#include <optional>
#include <utility>

#include "protocol/environment.hpp"

namespace troupe::detail {

/// The interface through which a driver's or worker's logic sees threads, links and time. The loop runs that
/// logic under one lock. The real one is the IoLoop; the simulation has its own.
class EventLoop : public Clock {
 public:
  class Logic : public Receiver {
   public:
    /// Runs the work that other changes have deferred. Runs before the lock is given up.
    virtual void run_deferred() = 0;
    /// Nothing will be received after this.
    virtual void on_broken(const Error& error) = 0;
  };

  /// Holds the lock. Fibers switch with it held, so it is tied to the thread and not to a scope's state.
  class Locked {
   public:
    explicit Locked(EventLoop& loop) : loop_{loop} { loop_.lock(); }
    Locked(const Locked&) = delete;
    Locked& operator=(const Locked&) = delete;
    ~Locked() { loop_.unlock(); }

   private:
    EventLoop& loop_;
  };

  /// Gives up a held lock for a while.
  class Unlocked {
   public:
    explicit Unlocked(EventLoop& loop) : loop_{loop} { loop_.unlock(); }
    Unlocked(const Unlocked&) = delete;
    Unlocked& operator=(const Unlocked&) = delete;
    ~Unlocked() { loop_.lock(); }

   private:
    EventLoop& loop_;
  };

  /// Comes before anything else.
  void bind(Logic& logic) { logic_ = &logic; }
  [[nodiscard]] virtual Transport& transport() = 0;

  /// These two are called without the lock. `start` begins to receive. `close` lets go of every thread and
  /// link; by then every wait must be done.
  virtual void start() = 0;
  virtual void close() = 0;
  /// Makes sure that `run_deferred` runs soon. Callable from any thread, with or without the lock.
  virtual void nudge() = 0;

  // The rest need the lock.

  /// Blocks the thread, while messages go on being handled. Returns true once `done`, or false at the
  /// deadline.
  virtual bool wait(const std::function<bool()>& done, Time deadline) = 0;
  /// Takes in what has arrived, without waiting.
  virtual void poll() = 0;
  /// Runs the logic's follow-up work and sends what is cheap to send.
  virtual void settle() = 0;
  /// Sends everything, without waiting to gather a batch.
  virtual void flush() = 0;
  /// For a process that is about to end: waits briefly until what it has sent has left it. Handles nothing.
  virtual void send_last_messages() = 0;
  /// A hint that it is worth polling until then, rather than sleeping.
  virtual void expect_message_by(Time /*time*/) {}
  /// Says that what some thread waits for may have happened.
  void changed() { changed_ = true; }

  /// Whether something for `process` may still be in this process's own buffers.
  [[nodiscard]] virtual bool holds_back_from(Address process) const = 0;
  /// Drops the route to a process that has ended.
  virtual void forget(Address process) = 0;
  /// Makes the node see this process go, and drops whatever is sent from now on.
  virtual void hang_up() = 0;

  /// Why this process is no longer in its cluster, if it is not.
  [[nodiscard]] const std::optional<Failure>& disconnection() const { return disconnection_; }
  void set_disconnection(Failure failure) { disconnection_ = std::move(failure); }
  void check_connected() const {
    if (disconnection_) disconnection_->raise();
  }

 protected:
  [[nodiscard]] Logic& logic() const { return *logic_; }
  /// Whether `changed` has been called since this last was.
  bool take_change() { return std::exchange(changed_, false); }

 private:
  virtual void lock() = 0;
  /// Settles first.
  virtual void unlock() = 0;

  Logic* logic_ = nullptr;
  std::optional<Failure> disconnection_;
  bool changed_ = false;
};

/// The time `timeout` from now, or never.
inline Time deadline_of(const Clock& clock, std::optional<Duration> timeout) {
  return timeout ? after(clock.now(), *timeout) : never;
}

}  // namespace troupe::detail
