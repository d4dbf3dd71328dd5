#pragma once

#include <troupe/compute/collective.hpp>
#include <troupe/runtime/error.hpp>

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "context.hpp"
#include "device_groups.hpp"
#include "library.hpp"
#include "peer_watch.hpp"

namespace troupe::gpu {

/// A non-blocking NCCL communicator that cannot hang.
///
/// An operation whose peer is gone holds its stream for ever, and CUDA then blocks the host as well, in
/// any call, once its launch queue is full. So a second thread, the watcher, aborts the communicator. If
/// that thread or the abort is stuck too, the device's Watchdog ends the process.
///
/// NCCL-1 (one at a time): no call but the poll is made while NCCL says "in progress", and no two threads
///   are inside NCCL at once.
/// NCCL-2 (no false success): an abort lets the stream run on with wrong data, so the failure is published
///   before the abort, and is looked at after a wait.
/// NCCL-3 (the watcher stays free): the mutex is not held during an abort or a use of an event, which can
///   block. The watcher makes no CUDA call, since a blocked launch may hold the driver's lock. A third thread
///   asks CUDA for progress.
///
/// An abort waits for the kernels of the device's other communicators. So when one fails (NCCL-4), the
/// watcher of each aborts its own, side by side.
class Communicator {
 public:
  /// Starts to connect, and returns.
  Communicator(const GpuContext& context, std::shared_ptr<DeviceGroups> groups,
               const std::vector<RankInfo>& rank_infos, compute::Rank rank,
               std::chrono::milliseconds timeout);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  /// Calls `operation(communicator, stream)`, and returns once its kernel is on the collective stream.
  template <class Operation>
  void queue(const char* action, Operation operation) {
    when_ready([&] { check_result(operation(communicator_, stream_), action); });
    when_ready([] {});
    guard([&] { mark_queued(); });
  }

  /// Blocks until the event has finished. Throws the failure of any of the device's groups, or Timeout.
  void await(cudaEvent_t event);

 private:
  /// Any error in the step fails the group.
  template <class Step>
  void guard(Step step) {
    try {
      step();
    } catch (const Error& error) {
      fail(error);
    }
    throw_if_failed();
  }

  /// Waits until NCCL can take a call, and runs `call` with the mutex held.
  template <class Call>
  void when_ready(Call call) {
    guard([&] {
      for (;; std::this_thread::sleep_for(poll_interval)) {
        const GpuContext::Scope scope{context_, "calling NCCL"};
        const std::scoped_lock lock{mutex_};
        throw_if_failed();
        if (!inspect()) continue;
        call();
        return;
      }
    });
  }

  // These need the mutex.
  [[nodiscard]] bool inspect();
  void check_deadlines();
  void check_result(ncclResult_t result, const char* action);

  // These take it.
  void mark_queued();
  void note_progress();
  [[nodiscard]] cudaEvent_t oldest_marker();
  void fail(const Error& error);

  void throw_if_failed() const;
  void run_watcher(const std::stop_token& stop);
  void follow_progress(const std::stop_token& stop);

  const GpuContext& context_;
  std::shared_ptr<DeviceGroups> groups_;
  cudaStream_t stream_;
  std::vector<Owned<cudaEvent_t>> markers_;

  std::mutex mutex_;
  std::chrono::milliseconds timeout_;
  ncclComm_t communicator_ = nullptr;  ///< Null once a thread has taken it, to abort or destroy it.
  bool closing_ = false;
  PeerWatch peers_;
  DeviceGroups::Watching watching_;
  std::vector<cudaEvent_t> spare_markers_;
  std::vector<cudaEvent_t> queued_markers_;  ///< Oldest first. Each follows an operation on the stream.
  std::chrono::steady_clock::time_point last_progress_;
  std::optional<Error> failure_;  ///< Written once, before failed_.
  std::atomic<bool> failed_ = false;

  Watchdog::FailureCheck failure_check_;
  std::jthread watcher_;
  std::jthread progress_follower_;
};

}  // namespace troupe::gpu
