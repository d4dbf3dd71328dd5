#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "core.hpp"
#include "driver/node_watch.hpp"
#include "driver/timeline.hpp"

namespace troupe::detail {

struct DriverOptions {
  Program program;
  JobSettings settings;
  CallLimit limit;
  Timeline* timeline = nullptr;
  /// How often to check that the node is not frozen. None for a node that is a thread of this process.
  std::optional<Duration> node_check_interval = std::chrono::seconds{1};
  std::function<void(const LogRecord&)> log;  ///< Must not throw.
  std::function<Bundle(Core&)> upload_bundle;
  std::function<void()> on_lost;  ///< Called with the lock, if the connection ends before the job does.
};

/// The program's own end of a job: it starts and ends the job, prints what workers say, and runs
/// continuations on a thread of its own.
class Driver final : private Duties {
 public:
  /// Attaches to the node at `endpoint`.
  Driver(const CodeTable& code, const std::string& endpoint, DriverOptions options);
  ~Driver() override { close(); }

  /// Fails what is unfinished, and waits until `deadline` at most for the workers to end. Callable from any
  /// thread, a continuation's too.
  void end_job(Time deadline = never) noexcept;
  /// Ends the job and joins the driver's threads. For one thread at a time, which is not one of those.
  void close() noexcept;

  [[nodiscard]] const std::shared_ptr<Core>& core() const { return core_; }

  void on(Address from, Log message);
  void on(Address from, const Span& message) const;

 private:
  void on_frame(const Frame& frame) override;
  void on_time() override;
  void on_fiber_work() override { fiber_work_.notify_one(); }
  void on_disconnected() override;
  void run_fibers();

  DriverOptions options_;
  std::shared_ptr<Core> core_;
  std::optional<NodeWatch> node_watch_;
  std::thread fiber_thread_;
  std::condition_variable fiber_work_;
  bool ending_ = false;
  bool ended_ = false;
};

}  // namespace troupe::detail
