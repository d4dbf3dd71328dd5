#pragma once

#include <troupe/runtime/cluster_info.hpp>

#include <sys/types.h>

#include <atomic>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

#include "system/posix.hpp"

namespace troupe::detail {

/// Passes a Runtime's log records to the host program's sink, one line at a time. Callable from any thread.
class HostLog {
 public:
  /// Without a sink, lines go to standard output and standard error.
  explicit HostLog(std::function<void(const LogRecord&)> sink);
  HostLog(const HostLog&) = delete;
  HostLog& operator=(const HostLog&) = delete;
  ~HostLog() { relay_nodes(); }

  void print(const LogRecord& record) noexcept;
  void warn(std::string text) noexcept { print({.source = "troupe", .text = std::move(text)}); }

  /// What nodes get as their standard error. They write to it only as they fail, and that brings a warning,
  /// so their lines are passed on before each warning and by `relay_nodes`.
  [[nodiscard]] int node_output() const;
  void relay_nodes() noexcept;

  /// Whether the calling thread is inside the sink.
  [[nodiscard]] bool is_printing_here() const { return printer_.load() == std::this_thread::get_id(); }

 private:
  void pass_on(const LogRecord& record) noexcept;

  std::function<void(const LogRecord&)> sink_;
  Fd from_nodes_;
  off_t relayed_ = 0;
  /// A sink that waits for a future lets its thread start on the next line.
  std::recursive_mutex mutex_;
  int depth_ = 0;
  std::atomic<std::thread::id> printer_;
};

}  // namespace troupe::detail
