#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <thread>

#include "system/posix.hpp"
#include "transport/event_loop.hpp"
#include "transport/process_transport.hpp"

namespace troupe::detail {

/// The event loop of a real process.
///
/// A thread that waits for something polls the links itself, so a reply reaches it with no hand-over
/// between threads: it spins briefly, then sleeps. Other waiting threads follow that leader. A background
/// thread takes over within a millisecond whenever nobody waits.
class IoLoop final : public EventLoop {
 public:
  explicit IoLoop(NodeConnection connection) : transport_{std::move(connection), *this} {}
  ~IoLoop() override { stop(); }

  [[nodiscard]] ProcessTransport& transport() override { return transport_; }
  void start() override;
  void close() override;
  void nudge() override;

  bool wait(const std::function<bool()>& done, Time deadline) override;
  /// Sleeps on `signal`, and leaves the polling to others. Needs the lock.
  void await(std::condition_variable& signal, Time deadline);
  void poll() override;
  void settle() override;
  void flush() override;
  void send_last_messages() override;
  void expect_message_by(Time time) override { spin_until_ = time; }

  [[nodiscard]] bool holds_back_from(Address process) const override {
    return transport_.holds_back_from(process);
  }
  void forget(Address process) override { transport_.forget(process); }
  void hang_up() override { transport_.hang_up(); }

  [[nodiscard]] Time now() const override { return std::chrono::steady_clock::now(); }
  [[nodiscard]] Time recent() const override { return batch_time_ != never ? batch_time_ : now(); }
  [[nodiscard]] Time roughly_now() override;
  void wake_at(Time time) override;

 private:
  void lock() override { mutex_.lock(); }
  void unlock() override;
  void stop();
  bool step(Time now, bool check_sockets);
  bool lead(const std::function<bool()>& done, Time deadline);
  void sleep(const EventFd& wakeup, Time deadline);
  void wake_sleeper();
  void wake_background();
  void run_background();

  ProcessTransport transport_;
  std::mutex mutex_;
  std::condition_variable followers_;
  std::condition_variable background_signal_;
  EventFd leader_wakeup_;
  EventFd background_wakeup_;
  std::atomic<const EventFd*> sleeper_ = nullptr;  ///< Of the thread that sleeps on the links.
  std::atomic<bool> nudged_ = false;
  std::thread background_;

  bool has_leader_ = false;
  int follower_count_ = 0;
  bool background_parked_ = false;
  std::uint64_t foreground_polls_ = 0;
  bool broken_ = false;
  bool stopping_ = false;
  Time alarm_ = never;
  Time rough_time_;
  unsigned rough_readings_ = 0;
  Time batch_time_ = never;  ///< Set only while messages are handed to the logic.
  Time sockets_checked_;
  Time socket_flushed_;
  Duration spin_{};
  Time spin_until_;
};

}  // namespace troupe::detail
