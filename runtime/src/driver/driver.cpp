#include "driver/driver.hpp"

#include <algorithm>
#include <utility>

#include "system/quiet_thread.hpp"

namespace troupe::detail {
namespace {

constexpr std::chrono::seconds start_patience{30};
constexpr std::chrono::seconds end_patience{5};

}  // namespace

Driver::Driver(const CodeTable& code, const std::string& endpoint, DriverOptions options)
    : options_{std::move(options)} {
  options_.settings.timeline = options_.timeline != nullptr;
  Admission admission = join_node(endpoint, {});
  admission.welcome.settings = options_.settings;
  core_ = std::make_shared<Core>(code, std::move(admission), options_.limit);
  core_->start(*this);
  try {
    if (core_->welcome.needs_bundle) options_.program.bundle = options_.upload_bundle(*core_);
    const Pump::Locked locked{core_->pump};
    core_->ask(head_address, StartJob{.program = std::move(options_.program), .settings = options_.settings},
               core_->pump.now() + start_patience);
  } catch (...) {
    close();
    throw;
  }
}

void Driver::end_job(Time deadline) noexcept {
  const Pump::Locked locked{core_->pump};
  deadline = std::min(deadline, core_->pump.now() + end_patience);
  core_->refuse_calls();
  if (std::exchange(ending_, true)) {
    core_->pump.wait([this] { return core_->disconnection().has_value(); }, deadline);
  } else {
    core_->pump.settle();  // Actors whose handles have just gone get to run their destructors.
    core_->caller.fail_all({ErrorCode::Disconnected, "the runtime has shut down"});
    try {
      core_->ask(head_address, EndJob{}, deadline);
    } catch (const Error&) {  // NOLINT(*-empty-catch): the head ends the job when the connection closes.
    }
  }
  core_->disconnect("the runtime has shut down");
  core_->pump.settle();
  ended_ = true;
  fiber_work_.notify_one();
}

void Driver::close() noexcept {
  end_job();
  if (fiber_thread_.joinable()) fiber_thread_.join();
  core_->close();
}

void Driver::on_disconnected() {
  if (ending_) return;
  on({}, Log::warning("the cluster was lost: " + core_->disconnection()->message));
  options_.on_lost();
}

void Driver::on_frame(const Frame& frame) { dispatch<Log, Span>(frame, *this); }

void Driver::on(Address from, Log message) {
  core_->post([this, from, message = std::move(message)] {
    {
      const Pump::Unlocked unlocked{core_->pump};
      for (const LogRecord& record : message.records) options_.log(record);
    }
    if (message.worker) core_->links.send(from, LogPrinted{message.worker});
  });
}

void Driver::on(Address from, const Span& message) const {
  if (options_.timeline != nullptr) options_.timeline->add(from, message);
}

void Driver::on_fiber_work() {
  if (!ended_ && !fiber_thread_.joinable())
    fiber_thread_ = quiet_thread("troupe-then", [this] { run_fibers(); });
  fiber_work_.notify_one();
}

void Driver::run_fibers() {
  const Pump::Locked locked{core_->pump};
  while (true) {
    const bool ran = core_->fibers.run_next();
    core_->pump.flush();
    if (ran || core_->fibers.has_next()) continue;
    if (ended_) return;
    core_->pump.await(fiber_work_, never);
  }
}

}  // namespace troupe::detail
