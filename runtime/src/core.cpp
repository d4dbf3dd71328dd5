#include "core.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace troupe::detail {
namespace {

constexpr unsigned calls_per_poll = 64;

}  // namespace

Core::Core(CodeTable code, Admission admission)
    : code{std::move(code)},
      welcome{admission.welcome},
      links{std::move(admission)},
      pump{links, *this},
      watcher{links},
      caller{{links, pump, watcher, welcome.job, welcome.settings.warn_after}, *this},
      store{*this} {}

Core& Core::of(const ObjectRef& object) {
  if (!object) throw InvalidArgument{"an empty Future, Stream or Actor was used"};
  return static_cast<Core&>(*object->home);
}

void Core::check_own(const ObjectRef& object) const {
  if (&of(object) != this) throw InvalidArgument{"a Future or Actor of one Runtime was passed to another"};
}

void Core::start(Duties& duties) {
  duties_ = &duties;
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

std::string Core::await_reply(Ticket ticket, Address to, Time deadline) {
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
