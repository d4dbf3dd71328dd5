#include "driver/driver.hpp"

#include <cstdio>
#include <utility>

#include "system/quiet_thread.hpp"

namespace troupe::detail {
namespace {

constexpr std::chrono::seconds start_patience{30};
constexpr std::chrono::seconds end_patience{5};

void print_to_console(const LogRecord& record) {
  const std::string line = "(" + record.source + ") " + record.text + "\n";
  std::FILE* stream = record.kind == LogRecord::Kind::Stdout ? stdout : stderr;
  std::fwrite(line.data(), 1, line.size(), stream);
  std::fflush(stream);
}

}  // namespace

Driver::Driver(const CodeTable& code, DriverOptions options)
    : address_{std::move(options.address)}, log_{options.log ? std::move(options.log) : &print_to_console} {
  if (!options.timeline.empty()) timeline_.emplace(options.timeline, std::chrono::steady_clock::now());
  options.settings.timeline = timeline_.has_value();

  Admission admission = join_node(options.endpoint, {});
  admission.welcome.settings = options.settings;
  core_ = std::make_shared<Core>(code, std::move(admission));
  core_->start(*this);
  try {
    if (core_->welcome.needs_bundle) options.program.bundle = options.upload_bundle(*core_);
    const Pump::Locked locked{core_->pump};
    core_->ask(head_address,
               StartJob{.program = std::move(options.program), .settings = std::move(options.settings)},
               core_->pump.now() + start_patience);
  } catch (const Error&) {
    shutdown();
    throw;
  }
}

void Driver::shutdown() noexcept {
  {
    const Pump::Locked locked{core_->pump};
    if (std::exchange(ending_, true)) return;
    try {
      core_->pump.settle();  // Actors whose handles have just gone get to run their destructors.
      core_->caller.fail_all({ErrorCode::Disconnected, "the runtime has shut down"});
      core_->ask(head_address, EndJob{}, core_->pump.now() + end_patience);
    } catch (const Error&) {  // NOLINT(*-empty-catch): the head ends the job when the connection closes.
    }
    core_->disconnect("the runtime has shut down");
    core_->pump.settle();
    ended_ = true;
    fiber_work_.notify_one();
  }
  if (fiber_thread_.joinable()) fiber_thread_.join();
  core_->close();
  try {
    if (timeline_) timeline_->close();
  } catch (const Error& error) {
    print({.source = "troupe", .text = error.what()});
  }
}

void Driver::print(const LogRecord& record) const noexcept {
  try {
    log_(record);
  } catch (...) {
    print_to_console({.source = "troupe", .text = current_failure("the log function").message});
    print_to_console(record);
  }
}

void Driver::on_frame(const Frame& frame) { dispatch<Log, Span>(frame, *this); }

void Driver::on(Address from, Log message) {
  core_->post([this, from, message = std::move(message)] {
    {
      const Pump::Unlocked unlocked{core_->pump};
      for (const LogRecord& record : message.records) print(record);
    }
    if (message.worker) core_->links.send(from, LogPrinted{message.worker});
  });
}

void Driver::on(Address from, const Span& message) {
  if (timeline_) timeline_->add(from, message);
}

void Driver::on_fiber_work() {
  if (!fiber_thread_.joinable() && !ended_)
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
