#include "hosting/driver.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <condition_variable>
#include <thread>
#include <utility>

#include "core.hpp"
#include "driver/node_watch.hpp"
#include "system/quiet_thread.hpp"
#include "transport/io_loop.hpp"

namespace troupe::detail {
namespace {

constexpr std::chrono::seconds end_timeout{5};

class AttachedDriver final : public Driver, private ProcessRole {
 public:
  AttachedDriver(const CodeTable& code, const std::string& endpoint, DriverOptions options);
  ~AttachedDriver() override { close(); }

  void end_job(Time deadline) noexcept override;
  void close() noexcept override;
  [[nodiscard]] const std::shared_ptr<Core>& core() const override { return core_; }

  void on(Address from, Log message);
  void on(Address from, const Span& message) const;

 private:
  void on_frame(const Frame& frame) override;
  void on_time() override;
  void on_fiber_work() override { fiber_work_.notify_one(); }
  void on_disconnected() override;
  void run_fibers();

  DriverOptions options_;
  std::shared_ptr<IoLoop> io_loop_;
  std::shared_ptr<Core> core_;
  std::optional<NodeWatch> node_watch_;
  std::thread fiber_thread_;
  std::condition_variable fiber_work_;
  bool ending_ = false;
  bool ended_ = false;
};

AttachedDriver::AttachedDriver(const CodeTable& code, const std::string& endpoint, DriverOptions options)
    : options_{std::move(options)} {
  options_.settings.timeline = options_.timeline != nullptr;
  NodeConnection connection = join_node(endpoint, {});
  Welcome welcome = connection.welcome;
  welcome.settings = options_.settings;
  io_loop_ = std::make_shared<IoLoop>(std::move(connection));
  core_ = std::make_shared<Core>(code, std::move(welcome), io_loop_, options_.limit);
  if (options_.node_check_interval) {
    node_watch_.emplace(endpoint, *options_.node_check_interval);
    const EventLoop::Locked locked{core_->loop};
    core_->loop.wake_at(core_->loop.now() + *options_.node_check_interval);
  }
  core_->start(*this);
  try {
    fiber_thread_ = quiet_thread("troupe-then", [this] { run_fibers(); });
    if (core_->welcome.needs_bundle) options_.program.bundle = options_.upload_bundle(*core_);
    const EventLoop::Locked locked{core_->loop};
    // If the head is silent, the node says so, and ends this wait when it gives the head up.
    core_->rpc.ask(head_address,
                   StartJob{.program = std::move(options_.program), .settings = options_.settings});
  } catch (...) {
    close();
    throw;
  }
}

void AttachedDriver::end_job(Time deadline) noexcept {
  const EventLoop::Locked locked{core_->loop};
  deadline = std::min(deadline, core_->loop.now() + end_timeout);
  core_->admission.refuse_calls();
  if (std::exchange(ending_, true)) {
    core_->loop.wait([this] { return core_->loop.disconnection().has_value(); }, deadline);
  } else {
    core_->loop.settle();  // Actors whose handles have just gone get to run their destructors.
    core_->send_last_reports();
    core_->caller.fail_all({ErrorCode::Disconnected, "the runtime has shut down"});
    if (options_.runs_head && !core_->loop.disconnection())
      core_->transport.send(head_address, ClusterEnding{});
    try {
      core_->rpc.ask(head_address, EndJob{}, deadline);
    } catch (const Error&) {  // NOLINT(*-empty-catch): the head ends the job when the connection closes.
    }
  }
  core_->disconnect("the runtime has shut down");
  core_->loop.settle();
  ended_ = true;
  fiber_work_.notify_one();
}

void AttachedDriver::close() noexcept {
  end_job(never);
  if (fiber_thread_.joinable()) fiber_thread_.join();
  core_->close();
  node_watch_.reset();
}

void AttachedDriver::on_disconnected() {
  if (ending_) return;
  on({}, Log::warning("the cluster was lost: " + core_->loop.disconnection()->message));
  options_.on_lost();
}

void AttachedDriver::on_frame(const Frame& frame) { dispatch<Log, Span>(frame, *this); }

void AttachedDriver::on_time() {
  if (!node_watch_ || !node_watch_->finds_node_frozen(*io_loop_, io_loop_->transport())) return;
  core_->loop.hang_up();  // So that the job ends, should the node go on after all.
  throw Disconnected{fmt::format("node {}, to which this program is attached, has not answered for {:g} s",
                                 troupe::to_string(core_->transport.self().node),
                                 std::chrono::duration<double>{node_watch_->timeout()}.count())};
}

void AttachedDriver::on(Address from, Log message) {
  if (message.records.empty()) {  // A receipt for spans, which a busy continuation must not hold up.
    core_->transport.send(from, LogPrinted{message.worker});
    return;
  }
  core_->fibers.post([this, from, message = std::move(message)] {
    {
      const EventLoop::Unlocked unlocked{core_->loop};
      for (const LogRecord& record : message.records) options_.log(record);
    }
    if (message.worker) core_->transport.send(from, LogPrinted{message.worker});
  });
}

void AttachedDriver::on(Address from, const Span& message) const {
  if (options_.timeline != nullptr) options_.timeline->add(from, message);
}

void AttachedDriver::run_fibers() {
  const EventLoop::Locked locked{core_->loop};
  while (true) {
    const bool ran = core_->fibers.run_next();
    core_->loop.flush();
    if (ran || core_->fibers.has_next()) continue;
    if (ended_ && core_->fibers.unfinished() == 0) return;
    io_loop_->await(fiber_work_, never);
  }
}

}  // namespace

std::shared_ptr<Driver> Driver::attach(const CodeTable& code, const std::string& endpoint,
                                       DriverOptions options) {
  return std::make_shared<AttachedDriver>(code, endpoint, std::move(options));
}

}  // namespace troupe::detail
