#pragma once

#include <troupe/compute/collective.hpp>
#include <troupe/runtime/error.hpp>

#include <atomic>
#include <chrono>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "context.hpp"
#include "library.hpp"
#include "peer_watch.hpp"

namespace troupe::gpu {

/// A non-blocking NCCL communicator that cannot hang.
///
/// An operation whose peer is gone holds its stream for ever, and CUDA then blocks the host as well, in
/// any call, once its launch queue is full. So a second thread keeps watch, and aborts the communicator.
///
/// NCCL-1 (one at a time): no call but the poll is made while NCCL says "in progress", and no two threads
///   are inside NCCL at once.
/// NCCL-2 (no false success): an abort lets the stream run on with wrong data, so the failure is published
///   before the abort, and is looked at after a wait.
class Communicator {
 public:
  /// Starts to connect, and returns.
  Communicator(const GpuContext& context, const std::vector<Member>& members, compute::Rank rank,
               std::chrono::milliseconds timeout);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  /// Calls `operation(communicator, stream)`, and returns once its kernel is on the collective stream.
  template <class Operation>
  void queue(const char* action, Operation operation) {
    context_.make_current();
    std::unique_lock lock{mutex_};
    await_ready(lock);
    guard([&] { check_result(operation(communicator_, stream_), action); });
    await_ready(lock);
    guard([&] { mark_queued(); });
  }

  /// Blocks until the event has finished. Throws the group's failure, or Timeout.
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

  // These need the mutex.
  void await_ready(std::unique_lock<std::mutex>& lock);
  [[nodiscard]] bool inspect();
  void check_result(ncclResult_t result, const char* action);
  void mark_queued();
  void fail(const Error& error);

  void throw_if_failed() const;
  void keep_watch(const std::stop_token& stop);
  [[nodiscard]] std::size_t unfinished() const { return queued_ - finished_; }

  const GpuContext& context_;
  cudaStream_t stream_;
  std::chrono::milliseconds timeout_;

  std::mutex mutex_;
  ncclComm_t communicator_ = nullptr;
  PeerWatch peers_;
  std::vector<Owned<cudaEvent_t>> markers_;  ///< A ring: each follows an operation on the stream.
  std::atomic<std::size_t> queued_ = 0;
  std::atomic<std::size_t> finished_ = 0;
  std::chrono::steady_clock::time_point last_progress_;
  std::optional<Error> failure_;  ///< Written once, before failed_.
  std::atomic<bool> failed_ = false;

  std::jthread watcher_;
};

}  // namespace troupe::gpu
