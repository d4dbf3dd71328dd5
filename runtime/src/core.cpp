#include "core.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace troupe::detail {
namespace {

constexpr unsigned calls_per_poll = 64;
/// A stack is two mappings, and Linux allows a process 65,530 by default.
constexpr std::size_t most_waiting_continuations = 30'000;
constexpr std::size_t report_overhead_bytes = 64;
constexpr std::size_t bytes_per_receipt = std::size_t{64} << 10U;
constexpr int most_missing_receipts = 4;

}  // namespace

Core::Core(CodeTable code, Admission admission, CallLimit limit)
    : code{std::move(code)},
      welcome{admission.welcome},
      links{std::move(admission)},
      pump{links, *this},
      watcher{links},
      caller{{links, pump, watcher, welcome.job, welcome.settings.warn_after}, *this},
      store{*this},
      limit_{limit} {}

Core& Core::of(const ObjectRef& object) {
  if (!object) throw InvalidArgument{"an empty Future, Stream or Actor was used"};
  return static_cast<Core&>(*object->home);
}

void Core::check_own(const ObjectRef& object) const {
  const Core& home = of(object);
  if (&home == this) return;
  if (home.first_ == first_)
    throw Disconnected{"a Future or Actor from before the cluster was lost cannot be used"};
  throw InvalidArgument{"a Future or Actor of one Runtime was passed to another"};
}

void Core::hand_over(std::shared_ptr<Core> successor) {
  successor->first_ = this;
  latest_.store(successors_.emplace_back(std::move(successor)).get(), std::memory_order_release);
}

void Core::admit_call() {
  check_connected();
  if ((has_room() && !draining_) || fibers.current() != nullptr) return;
  if (limit_.refuse) {
    pump.poll();  // Answers may have come that nobody has taken in.
  } else {
    ++awaiting_room_;
    pump.wait([&] { return has_room() || draining_ || disconnected_; });
    --awaiting_room_;
  }
  check_connected();
  if (draining_) throw Disconnected{"the runtime is shutting down"};
  if (has_room()) return;
  throw LimitExceeded{
      fmt::format("the queue is full: {} calls are unfinished, and `max_unfinished_calls` is {}",
                  caller.calls.size(), limit_.most)};
}

bool Core::is_drained() const {
  return caller.calls.empty() && !fibers.has_next() && fibers.unfinished() == 0;
}

void Core::refuse_calls() {
  draining_ = true;
  pump.changed();
}

bool Core::drain(Time deadline) {
  refuse_calls();
  if (disconnected_) return is_drained();
  return pump.wait([&] { return is_drained() || disconnected_; }, deadline) && !disconnected_;
}

void Core::start(Duties& duties) {
  {
    const Pump::Locked locked{pump};
    duties_ = &duties;
  }
  pump.start();
}

void Core::disconnect(const std::string& why) {
  if (disconnected_) return;
  disconnected_ = {ErrorCode::Disconnected, why};
  caller.fail_all(*disconnected_);
  fibers.wake_all();
  pump.changed();
  duties_->on_disconnected();
}

void Core::close() {
  pump.stop();
  const Pump::Locked locked{pump};
  links.close();
  store.close();
  duties_ = nullptr;
}

void Core::check_connected() const {
  if (disconnected_) disconnected_->raise();
}

bool Core::wait(const std::function<bool()>& done, Time deadline, std::span<const ObjectRef> wakers) {
  Fiber* fiber = fibers.current();
  if (fiber == nullptr) {
    pump.wait([&] { return done() || disconnected_; }, deadline);
  }
  while (!done()) {
    check_connected();
    if (fiber == nullptr) return false;
    if (const Occupant* task = fibers.occupant(); task != nullptr && task->cancelled()) {
      throw Cancelled{"it was cancelled"};
    }
    if (pump.reached(deadline)) {
      pump.poll();  // A loop of waits with no time to spare must still see its replies.
      return done();
    }
    if (fibers.unfinished() > most_waiting_continuations && fibers.occupant() == nullptr) {
      throw LimitExceeded{fmt::format("{} continuations are waiting at once, which is the limit",
                                      most_waiting_continuations)};
    }
    for (const ObjectRef& object : wakers) {
      auto& sleepers = object->sleepers;
      if (std::ranges::find(sleepers, fiber) == sleepers.end()) sleepers.push_back(fiber);
    }
    fibers.suspend(deadline, deadline != never && !wakers.empty());
  }
  return true;
}

void Core::wake_waiters(Object& object) {
  for (Fiber* fiber : object.sleepers) fibers.wake(fiber);
  object.sleepers.clear();
  pump.changed();
}

void Core::post(std::function<void()> job) { fibers.post(std::move(job)); }

void Core::count_call() {
  if (++calls_made_ % calls_per_poll == 0) pump.poll();
}

ObjectId Core::parent() const {
  Occupant* task = fibers.occupant();
  if (task == nullptr) return {};
  task->on_child();
  return task->id();
}

std::string Core::ask_encoded(Address to, Kind kind, std::string question, Time deadline) {
  check_connected();
  const Ticket ticket = next_id(last_ticket_);
  links.send_encoded(to, kind, question.replace(0, sizeof ticket, wire::encode(ticket)));
  const Asked& asked = asked_[ticket] = {.node = to.node};
  pump.wait([&] { return asked.reply || disconnected_; }, deadline);
  std::optional<Reply> reply = std::move(asked_.extract(ticket).mapped().reply);
  if (!reply) {
    check_connected();
    throw Timeout{"node " + troupe::to_string(to.node) + " did not answer in time"};
  }
  if (reply->failure) reply->failure->raise();
  return std::move(reply->answer);
}

void Core::report(Log warning) {
  if (is_receipt_due(warning.records.at(0).text.size())) warning.worker = links.self();
  links.send(welcome.job.driver, warning);
  pump.wait([this] { return !is_far_ahead_of_driver(); });
}

void Core::report(const Span& span) {
  links.send(welcome.job.driver, span);
  if (is_receipt_due(span.name.size())) links.send(welcome.job.driver, Log{.worker = links.self()});
}

bool Core::is_receipt_due(std::size_t bytes) {
  reported_bytes_ += bytes + report_overhead_bytes;
  if (reported_bytes_ < bytes_per_receipt || links.self() == welcome.job.driver || driver_gone_) return false;
  reported_bytes_ = 0;
  ++missing_receipts_;
  watcher.watch(welcome.job.driver);
  return true;
}

bool Core::is_far_ahead_of_driver() const {
  return missing_receipts_ >= most_missing_receipts && !driver_gone_ && !disconnected_;
}

std::vector<Input> Core::encode(Arguments arguments) {
  std::vector<Input> inputs(arguments.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (arguments[i].future != nullptr) {
      check_own(inputs[i].future = *arguments[i].future);
      continue;
    }
    Payload value = store.encode(arguments[i].value, links.self());
    if (value.block) {
      const Pump::Locked locked{pump};
      caller.objects.settle(inputs[i].future = caller.objects.make(), std::move(value));
    } else {
      inputs[i].literal = std::move(value);
    }
  }
  return inputs;
}

void Core::on_frame(const Frame& frame) {
  if (disconnected_ || caller.on_frame(frame)) return;
  if (frame.kind == kind_of<Reply>) {
    auto reply = wire::decode<Reply>(frame.body);
    if (const auto asked = asked_.find(reply.ticket); asked != asked_.end())
      asked->second.reply = std::move(reply);
    pump.changed();
    return;
  }
  if (frame.kind == kind_of<LogPrinted>) {
    --missing_receipts_;
    pump.changed();
    return;
  }
  if (frame.kind == kind_of<NodeGone>) {
    const NodeId node = wire::decode<NodeGone>(frame.body).node;
    for (auto& [ticket, asked] : asked_) {
      if (asked.node != node || asked.reply) continue;
      asked.reply = {.failure = Failure{ErrorCode::NotFound, "node " + troupe::to_string(node) + " is gone"}};
      pump.changed();
    }
  }
  for (const ProcessGone& gone : watcher.deaths_in(frame)) {
    links.forget(gone.process);
    driver_gone_ = driver_gone_ || gone.process == welcome.job.driver;
    caller.on_death(gone);
    duties_->on_death(gone);
  }
  duties_->on_frame(frame);
}

void Core::on_time() {
  pump.wake_at(fibers.wake_overdue(pump.now()));
  if (disconnected_) return;
  caller.on_time();
  duties_->on_time();
}

void Core::tidy() {
  caller.tidy();
  if ((awaiting_room_ > 0 && has_room()) || (draining_ && is_drained())) pump.changed();
  if (duties_ != nullptr && fibers.has_next()) duties_->on_fiber_work();
}

Time deadline_of(const Clock& clock, std::optional<Duration> timeout) {
  return timeout ? after(clock.now(), *timeout) : never;
}

Failure current_failure(std::string_view name) {
  try {
    throw;
  } catch (const Error& error) {
    return {error.code(), fmt::format("{} failed: {}", name, error.what())};
  } catch (const std::exception& error) {
    return {ErrorCode::TaskFailed,
            fmt::format("{} threw {}: {}", name, type_name(typeid(error)), error.what())};
  } catch (...) {
    return {ErrorCode::TaskFailed, fmt::format("{} threw something that is not a std::exception", name)};
  }
}

}  // namespace troupe::detail
