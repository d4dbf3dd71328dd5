#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace troupe::gpu {

/// Ends this process when a call into CUDA or one of its libraries does not return. Nothing can interrupt
/// such a call, and it may hold locks that every other CUDA call needs. Callable from any thread.
///
/// WATCHDOG-1 (independent): the watchdog's thread makes no CUDA or NCCL call, and needs no lock that is
///   held during one.
///
/// A call may last for the timeout, since it may be waiting for another rank, and then for a grace time.
/// That is TROUPE_STUCK_CALL_GRACE seconds, or else 30. Time in which the process is stopped does not count.
class Watchdog {
 public:
  /// Lives for as long as a call lasts.
  class Call {
   public:
    /// `action` completes "stuck while ...", and must outlive this.
    Call(Watchdog& watchdog, const char* action);
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;
    ~Call();

   private:
    friend Watchdog;
    Watchdog& watchdog_;
    const char* action_;
    std::chrono::milliseconds lasted_{};
    std::chrono::milliseconds lasted_since_failure_{};
  };

  /// While this lives and `has_failed()` is true, no rank is worth waiting for, so a call gets only the
  /// grace.
  class FailureCheck {
   public:
    /// `has_failed` runs on the watchdog's thread. It must not block (WATCHDOG-1).
    FailureCheck(Watchdog& watchdog, std::function<bool()> has_failed);
    FailureCheck(const FailureCheck&) = delete;
    FailureCheck& operator=(const FailureCheck&) = delete;
    ~FailureCheck();

   private:
    friend Watchdog;
    Watchdog& watchdog_;
    std::function<bool()> has_failed_;
  };

  /// It ends nothing until `start`. Throws InvalidArgument for a wrong TROUPE_STUCK_CALL_GRACE.
  Watchdog();

  /// If it has been started before, the longer timeout holds.
  void start(std::chrono::milliseconds timeout);

  /// Says that the GPU has not finished its work within `waited`. If that is the whole timeout, the GPU
  /// counts as hung, and later calls get only the grace.
  void note_timeout(std::chrono::milliseconds waited);

 private:
  void keep_watch(const std::stop_token& stop);

  std::chrono::milliseconds grace_;
  std::mutex mutex_;
  std::condition_variable_any sleeper_;
  std::chrono::milliseconds timeout_{};
  bool gpu_is_hung_ = false;
  std::vector<Call*> calls_;
  std::vector<FailureCheck*> failure_checks_;
  std::jthread thread_;
};

}  // namespace troupe::gpu
