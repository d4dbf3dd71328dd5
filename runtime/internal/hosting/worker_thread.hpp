#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "hosting/code_table.hpp"
#include "protocol/node_messages.hpp"
#include "protocol/status_page.hpp"
#include "system/posix.hpp"

namespace troupe::detail {

class Core;

/// A worker that is a thread of its driver's process. To its node and its callers it is like any other.
class WorkerThread {
 public:
  struct RunningCall {
    ObjectId id;
    std::string name;
  };

  /// `code` must outlive this. `on_gone` is called once, on any thread, when the worker stops serving; a
  /// call that ignores its cancellation may run on after that. Throws if the thread cannot be started.
  WorkerThread(const CodeTable& code, std::string endpoint, Address self,
               std::function<void(ProcessGone)> on_gone);
  WorkerThread(const WorkerThread&) = delete;
  WorkerThread& operator=(const WorkerThread&) = delete;
  /// Cuts the worker off, and waits for its thread.
  ~WorkerThread();

  /// Whether the calling thread is a worker of the node at `endpoint`.
  static bool calls_from_node(const std::string& endpoint);

  /// Breaks the worker's connection to its node, which is as near as a thread comes to being killed.
  void cut_off() const;
  [[nodiscard]] bool has_ended() const { return ended_; }
  [[nodiscard]] std::optional<RunningCall> running_call();

 private:
  void run(const CodeTable& code) noexcept;
  void report(const std::string& ending);

  std::string endpoint_;
  Address self_;
  std::function<void(ProcessGone)> on_gone_;
  /// The worker gets the first descriptor, because ThreadSanitizer sees no ordering through one that fcntl
  /// made.
  Fd handed_over_;
  Fd socket_;
  StatusPage page_{};  ///< Guarded by the core's lock.
  std::mutex mutex_;
  std::weak_ptr<Core> core_;  ///< Guarded by `mutex_`.
  std::atomic<bool> ended_ = false;
  std::thread thread_;
};

}  // namespace troupe::detail
