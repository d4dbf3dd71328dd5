#include "core.hpp"

#include <utility>

#include "caller/call_waits.hpp"
#include "device/device_arrays.hpp"
#include "monitoring/open_calls.hpp"

namespace troupe::detail {

Core::Core(CodeTable code, Welcome welcome, std::shared_ptr<EventLoop> loop, CallLimit limit)
    : owned_loop_{std::move(loop)},
      code{std::move(code.add_lambdas())},
      welcome{std::move(welcome)},
      loop{*owned_loop_},
      transport{owned_loop_->transport()},
      watcher{transport},
      fibers{*owned_loop_},
      activity{*owned_loop_, this->welcome},
      caller{{transport, *owned_loop_, watcher, this->welcome.job, this->welcome.settings.warn_after,
              activity.recorder()},
             *this},
      waits{*owned_loop_, fibers},
      rpc{*owned_loop_},
      admission{*owned_loop_, caller.calls, fibers, limit},
      reports{*owned_loop_, watcher, this->welcome.job.driver},
      store{*owned_loop_, rpc, *this, this->welcome} {
  owned_loop_->bind(*this);
}

void Core::hand_over(std::shared_ptr<Core> successor) {
  successor->succeed(*this);
  latest_.store(successors_.emplace_back(std::move(successor)).get(), std::memory_order_release);
}

void Core::start(ProcessRole& role) {
  {
    const EventLoop::Locked locked{loop};
    role_ = &role;
    activity.register_with_inspector();
  }
  loop.start();
}

void Core::send_last_reports() {
  unread_failures_.sum_up();
  activity.report();
}

void Core::disconnect(const std::string& why) {
  if (loop.disconnection()) return;
  loop.set_disconnection({ErrorCode::Disconnected, why});
  caller.fail_all(*loop.disconnection());
  fibers.wake_all();
  loop.changed();
  role_->on_disconnected();
}

void Core::close() {
  loop.close();
  const EventLoop::Locked locked{loop};
  store.close();
  role_ = nullptr;
}

void Core::on_frame(const Frame& frame) {
  if (loop.disconnection() || caller.on_frame(frame)) return;
  if (is_any_of<Refused>(frame)) {
    disconnect(wire::decode<Refused>(frame.body).why);
    return;
  }
  dispatch(Inbox<Reply, NodeGone, LogPrinted>{}, frame, rpc, reports);
  dispatch<AskWaits, SpillDeviceArray, InspectProcess, ListFibers>(frame, *this);
  for (const ProcessGone& gone : watcher.deaths_in(frame)) {
    loop.forget(gone.process);
    reports.on_death(gone.process);
    caller.on_death(gone);
    role_->on_death(gone);
  }
  role_->on_frame(frame);
}

void Core::on(Address from, const AskWaits& message) {
  WaitsFound found{.search = message.search};
  for (const WaitTarget& subject : message.subjects) {
    if (subject.kind != WaitTarget::Kind::Future) continue;
    if (std::optional<WaitReport> report = waits_of_future(caller, subject))
      found.reports.push_back(std::move(*report));
  }
  role_->report_waits(message.subjects, found.reports);
  transport.send(from, found);
}

void Core::on(Address from, const InspectProcess& message) {
  activity.report();
  ProcessState state;
  caller.actors.count_unsent(state.actors);
  if (message.with_calls) list_open_calls(caller, loop.now(), state);
  role_->inspect(message, state);
  transport.answer(from, message, state);
}

void Core::on(Address from, const ListFibers& message) {
  constexpr std::size_t max_fibers = 200;
  transport.answer(from, message, fibers.snapshots(max_fibers));
}

DeviceArrays& Core::device_arrays() {
  if (!device_arrays_) device_arrays_ = std::make_shared<DeviceArrays>(*this);
  return *device_arrays_;
}

void Core::on(Address /*from*/, const SpillDeviceArray& message) {
  device_arrays().server().spill(message.array);
}

void Core::on_device_array_wanted(ObjectId array) { device_arrays().server().copy_to_host(array); }

void Core::on_device_array_ended(ObjectId array) { device_arrays().server().free(array); }

void Core::on_time() {
  loop.wake_at(fibers.wake_overdue(loop.now()));
  if (loop.disconnection()) return;
  caller.on_time();
  activity.on_time();
  unread_failures_.on_time();
  role_->on_time();
}

void Core::run_deferred() {
  caller.run_deferred();
  admission.run_deferred();
  if (role_ != nullptr && fibers.has_next()) role_->on_fiber_work();
}

}  // namespace troupe::detail
