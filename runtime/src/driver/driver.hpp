#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "core.hpp"
#include "driver/timeline.hpp"

namespace troupe::detail {

struct DriverOptions {
  std::string endpoint;  ///< Of the node to attach to.
  std::string address;   ///< Of the cluster, for other programs.
  Program program;
  JobSettings settings;
  std::string timeline;
  std::function<void(const LogRecord&)> log;
  std::function<Bundle(Core&)> upload_bundle;
};

/// The program's own end of a job: it starts and ends the job, prints what workers say, and runs
/// continuations on a thread that it starts when the first is due.
class Driver final : private Duties {
 public:
  Driver(const CodeTable& code, DriverOptions options);
  ~Driver() override { shutdown(); }

  void shutdown() noexcept;

  [[nodiscard]] const std::shared_ptr<Core>& core() const { return core_; }
  [[nodiscard]] const std::string& address() const { return address_; }

  void on(Address from, Log message);
  void on(Address from, const Span& message);

 private:
  void on_frame(const Frame& frame) override;
  void on_fiber_work() override;
  void run_fibers();
  void print(const LogRecord& record) const noexcept;

  std::string address_;
  std::function<void(const LogRecord&)> log_;
  std::optional<Timeline> timeline_;
  std::shared_ptr<Core> core_;
  std::thread fiber_thread_;
  std::condition_variable fiber_work_;
  bool ending_ = false;
  bool ended_ = false;
};

}  // namespace troupe::detail
