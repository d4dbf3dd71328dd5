#pragma once

#include <troupe/compute/collective.hpp>

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

namespace troupe::compute {

/// Runs one thread's operations in order on another. It blocks SIGPIPE, as threads that they start do.
/// After one has thrown, no more run. The queue is bounded by what the caller has not waited for.
class OperationThread {
 public:
  OperationThread();
  OperationThread(const OperationThread&) = delete;
  OperationThread& operator=(const OperationThread&) = delete;
  /// Waits for the operation that is running, and drops the rest.
  ~OperationThread();

  [[nodiscard]] Ticket last() const { return Ticket{queued_}; }
  Ticket queue(std::function<void()> operation);
  /// Waits until that operation is done. Throws what it, or one before it, threw.
  void await(Ticket ticket);

 private:
  void serve();

  std::uint64_t queued_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> waiting_;
  std::uint64_t done_ = 0;
  std::exception_ptr failure_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace troupe::compute
