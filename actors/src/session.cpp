#include "session.hpp"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "bundle/bundle.hpp"
#include "hosting/worker_thread.hpp"
#include "node/thread_launcher.hpp"
#include "system/quiet_thread.hpp"

namespace troupe::detail {
namespace {

constexpr std::chrono::milliseconds rejoin_interval{250};
/// What workers, and then nodes, still get to end in once a shutdown's time is up.
constexpr std::chrono::milliseconds last_grace{250};

CallLimit call_limit_of(const StartOptions& options) {
  const bool refuse = options.when_full == WhenFull::Refuse;
  if (options.max_unfinished_calls == 0U)
    throw InvalidArgument{"`max_unfinished_calls` is 0; it must be at least 1"};
  if (options.max_unfinished_calls) return {*options.max_unfinished_calls, refuse};
  if (refuse)
    throw InvalidArgument{"`when_full` is set, but without `max_unfinished_calls` nothing is ever full"};
  return {};
}

Program program_for_nodes(const WorkerProgram* program, const StartOptions& options) {
  if (program == nullptr) return {.path = ThreadLauncher::own_path()};
  Spawn spawn{.environment = current_environment()};
  spawn.unset_variable(token_variable);  // Workers get it from their own node.
  spawn.set_variable(libraries_variable, program->libraries.description());
  std::error_code no_folder;
  return {program->held_path(), program->arguments, std::move(spawn.environment),
          std::filesystem::current_path(no_folder), options.worker_prefix};
}

}  // namespace

Session::Session(const Registry& code, const StartOptions& options,
                 std::shared_ptr<const WorkerProgram> program, const Connect& connect, Rejoin rejoin,
                 Duration node_timeout)
    : code_{code.table()}, program_{std::move(program)}, log_{options.log} {
  if (options.warn_after <= Duration::zero()) throw InvalidArgument{"`warn_after` must be more than zero"};
  driver_options_.program = program_for_nodes(program_.get(), options);
  driver_options_.settings = {.settings = options.settings, .warn_after = options.warn_after};
  driver_options_.limit = call_limit_of(options);
  driver_options_.node_check_interval =
      std::max<Duration>(std::chrono::seconds{1}, node_timeout / DriverOptions::max_silent_checks);
  if (!program_) driver_options_.node_check_interval.reset();
  driver_options_.log = [this](const LogRecord& record) { log_.print(record); };
  driver_options_.upload_bundle = [this](Core& core) { return upload_bundle(core, *program_); };
  driver_options_.on_lost = [this] {
    const std::lock_guard lock{mutex_};
    lost_ = true;
    changed_.notify_all();
  };

  AttachPoint attach_point = connect(log_.node_output());
  if (!options.timeline.empty()) {
    driver_options_.timeline = &timeline_.emplace(options.timeline, std::chrono::steady_clock::now());
  }
  driver_options_.runs_head = attach_point.nodes && attach_point.nodes->has_head();
  driver_ = attach(attach_point);
  first_core_ = driver_->core();
  address_ = std::move(attach_point.address);
  nodes_ = std::move(attach_point.nodes);
  embedded_ = nodes_ && nodes_->has_head();
  if (rejoin == Rejoin::Never) return;
  reconnect_ = connect;
  rejoin_thread_ = quiet_thread("troupe-rejoin", [this] { keep_connected(); });
}

std::shared_ptr<Driver> Session::attach(const AttachPoint& attach_point) {
  for (std::size_t i = 0; attach_point.nodes && i < attach_point.nodes->size(); ++i)
    attach_point.nodes->await_joining(i);
  return Driver::attach(code_, attach_point.endpoint, driver_options_);
}

std::shared_ptr<Driver> Session::driver() const {
  const std::lock_guard lock{mutex_};
  return driver_;
}

bool Session::is_own_thread() const {
  return log_.is_printing_here() || is_in_continuation(*first_core_) ||
         WorkerThread::calls_from_node(address_);
}

bool Session::shutdown(std::optional<Duration> time) noexcept {
  if (is_inherited()) return false;
  const Time deadline = time ? after(std::chrono::steady_clock::now(), *time) : never;
  const auto with_grace = [&] { return std::max(deadline, std::chrono::steady_clock::now() + last_grace); };
  {
    const std::lock_guard lock{mutex_};
    stopping_ = true;
    changed_.notify_all();
  }
  const std::shared_ptr<Driver> last = driver();
  if (is_own_thread()) {  // The rest is left to the destructor.
    last->end_job(with_grace());
    return false;
  }
  const bool drained = time && drain(*last->core(), deadline);
  last->end_job(with_grace());

  const std::lock_guard lock{shutdown_mutex_};
  if (rejoin_thread_.joinable()) rejoin_thread_.join();
  last->close();
  embedded_ = false;
  stop_nodes(with_grace());
  log_.relay_nodes();
  try {
    if (timeline_) timeline_->close();
  } catch (const Error& error) {
    log_.warn(error.what());
  }
  timeline_.reset();
  return drained;
}

void Session::stop_nodes(Time deadline) {
  const std::lock_guard lock{nodes_mutex_};
  if (nodes_) nodes_->stop(deadline);
  nodes_.reset();
}

NodeId Session::add_node(const NodeOptions& options) {
  const std::lock_guard lock{nodes_mutex_};
  if (!nodes_) throw Unsupported{"add_node needs a running cluster that this Runtime embeds"};
  const NodeId node = nodes_->add_node(options);
  nodes_->await_joining(nodes_->size() - 1);
  return node;
}

void Session::keep_connected() {
  std::string last_failure;
  while (true) {
    {
      std::unique_lock lock{mutex_};
      changed_.wait(lock, [this] { return lost_ || stopping_; });
      if (changed_.wait_for(lock, rejoin_interval, [this] { return stopping_; })) return;
      lost_ = false;
    }
    try {
      join_again();
      last_failure.clear();
    } catch (const std::exception& error) {
      if (std::exchange(last_failure, error.what()) != error.what())
        log_.warn(last_failure + "; still trying");
      driver_options_.on_lost();
    }
  }
}

void Session::join_again() {
  const std::shared_ptr<Driver> lost = driver();
  lost->close();
  stop_nodes(never);
  AttachPoint attach_point = reconnect_(log_.node_output());
  const std::shared_ptr<Driver> joined = attach(attach_point);
  {
    const std::lock_guard lock{mutex_};
    if (stopping_) return;
    driver_ = joined;
    hand_over(*first_core_, joined->core());
  }
  move_metrics(*lost->core(), *joined->core());
  {
    const std::lock_guard lock{nodes_mutex_};
    nodes_ = std::move(attach_point.nodes);
  }
  log_.warn("joined the cluster at " + address_ + " again");
}

}  // namespace troupe::detail
