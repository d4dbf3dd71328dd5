#pragma once

#include <cstddef>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>

#include "hosting/code_table.hpp"
#include "hosting/core_access.hpp"
#include "hosting/timeline.hpp"

namespace troupe::detail {

/// How many unfinished calls a process may have.
struct CallLimit {
  std::size_t most = std::numeric_limits<std::size_t>::max();
  bool refuse = false;  ///< Rather than wait for room.
};

struct DriverOptions {
  /// The limit counts checks and not time, so a driver that was suspended does not blame its node.
  static constexpr int max_silent_checks = 15;

  Program program;
  JobSettings settings;
  CallLimit limit;
  Timeline* timeline = nullptr;
  bool runs_head = false;  ///< The cluster ends with this job.
  /// How often to check that the node is not frozen. None for a node that is a thread of this process.
  std::optional<Duration> node_check_interval = std::chrono::seconds{1};
  std::function<void(const LogRecord&)> log;  ///< Must not throw.
  std::function<Bundle(Core&)> upload_bundle;
  std::function<void()> on_lost;  ///< Called with the lock, if the connection ends before the job does.
};

/// The program's own end of a job: it starts and ends the job, prints what workers say, and runs
/// continuations on a thread of its own. Destroying it closes it.
class Driver {
 public:
  /// Attaches to the node at `endpoint`.
  static std::shared_ptr<Driver> attach(const CodeTable& code, const std::string& endpoint,
                                        DriverOptions options);
  virtual ~Driver() = default;

  /// Fails what is unfinished, and waits until `deadline` at most for the workers to end. Callable from any
  /// thread, a continuation's too.
  virtual void end_job(Time deadline) noexcept = 0;
  /// Ends the job and joins the driver's threads. For one thread at a time, which is not one of those.
  virtual void close() noexcept = 0;

  [[nodiscard]] virtual const std::shared_ptr<Core>& core() const = 0;
};

}  // namespace troupe::detail
