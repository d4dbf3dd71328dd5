#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <thread>

#include "protocol/environment.hpp"
#include "system/posix.hpp"
#include "transport/links.hpp"

namespace troupe::detail {

/// Drives a process's logic under one lock.
///
/// A thread that waits for something polls the links itself, so a reply reaches it with no hand-over
/// between threads: it spins briefly, then sleeps. Other waiting threads follow that leader. A background
/// thread takes over within a millisecond whenever nobody waits.
class Pump final : public Clock {
 public:
  class Logic : public Receiver {
   public:
    /// Does the work that other changes have left for later. Runs before the lock is given up.
    virtual void tidy() = 0;
    /// Nothing will be received after this.
    virtual void on_broken(const Error& error) = 0;
  };

  /// Holds the lock. Fibers switch with it held, so it is tied to the thread and not to a scope's state.
  class Locked {
   public:
    explicit Locked(Pump& pump) : pump_{pump} { pump_.mutex_.lock(); }
    Locked(const Locked&) = delete;
    Locked& operator=(const Locked&) = delete;
    ~Locked() { pump_.unlock(); }

   private:
    Pump& pump_;
  };

  /// Gives up a held lock for a while.
  class Unlocked {
   public:
    explicit Unlocked(Pump& pump) : pump_{pump} { pump_.unlock(); }
    Unlocked(const Unlocked&) = delete;
    Unlocked& operator=(const Unlocked&) = delete;
    ~Unlocked() { pump_.mutex_.lock(); }

   private:
    Pump& pump_;
  };

  Pump(Links& links, Logic& logic) : links_{links}, logic_{logic} {}
  ~Pump() override { stop(); }

  /// These two are called without the lock. `stop` joins the background thread; by then every wait must be
  /// done.
  void start();
  void stop();
  /// Makes sure that `tidy` runs soon. Callable from any thread, with or without the lock.
  void nudge();

  // The rest need the lock.

  /// Returns true once `done`, or false at the deadline.
  bool wait(const std::function<bool()>& done, Time deadline = never);
  /// Sleeps on `signal`, and leaves the polling to others.
  void await(std::condition_variable& signal, Time deadline);
  /// Takes in what has arrived, without waiting.
  void poll();
  /// Runs the logic's follow-up work and sends what is cheap to send.
  void settle();
  /// Sends everything, without waiting to gather a batch.
  void flush();
  /// Says that what some thread waits for may have happened.
  void changed() { changed_ = true; }

  [[nodiscard]] Time now() const override { return std::chrono::steady_clock::now(); }
  void wake_at(Time time) override;

 private:
  void unlock();
  bool step(Time now, bool check_sockets);
  bool lead(const std::function<bool()>& done, Time deadline);
  void sleep(const Bell& bell, Time deadline);
  void rouse_sleeper();
  void rouse_background();
  void run_background();

  Links& links_;
  Logic& logic_;
  std::mutex mutex_;
  std::condition_variable followers_;
  std::condition_variable background_signal_;
  Bell leader_bell_;
  Bell background_bell_;
  std::atomic<const Bell*> sleeper_ = nullptr;  ///< Of the thread that sleeps on the links.
  std::atomic<bool> nudged_ = false;
  std::thread background_;

  bool has_leader_ = false;
  int follower_count_ = 0;
  bool background_parked_ = false;
  std::uint64_t foreground_polls_ = 0;
  bool changed_ = false;
  bool broken_ = false;
  bool stopping_ = false;
  Time alarm_ = never;
  Time sockets_checked_;
  Time socket_flushed_;
  Duration spin_{};
};

}  // namespace troupe::detail
