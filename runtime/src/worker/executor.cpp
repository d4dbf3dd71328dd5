#include "worker/executor.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <map>

#include "worker/running_calls.hpp"

namespace troupe::detail {
namespace {

using namespace std::chrono_literals;

constexpr Duration longest_queueing = 2ms;  ///< Then a task goes back to its caller.
constexpr Duration short_wait = 1ms;        ///< After this, a worker whose tasks wait is lent out.
constexpr Duration orphan_time = 1s;        ///< For a task whose caller has died.
constexpr Duration time_to_unwind = 100ms;  ///< For a suspended task that must end.

}  // namespace

void serve(Core& core, Executor& executor) {
  core.start(executor);
  executor.set_up();
  const EventLoop::Locked locked{core.loop};
  while (executor.lifecycle() != Lifecycle::Exited) {
    if (!executor.step()) core.loop.wait([&] { return executor.has_step(); }, executor.next_step_time());
  }
  executor.wind_up();
}

Executor::Executor(const std::shared_ptr<Core>& core, StatusPage& page, WorkerHost& host)
    : core_{*core}, worker_{*core, Context{core}, page, [this] { deadlocks_.arm(); }}, host_{host} {}

bool Executor::step() {
  if (is_held_up_by_driver()) {
    report_waiting_at_ = never;
    return false;
  }
  pause_if_overdue();
  if (run_one()) return true;
  handle_idle();
  return false;
}

bool Executor::has_step() {
  if (lifecycle_ == Lifecycle::Exited) return true;
  return !is_held_up_by_driver() && (has_work() || may_exit() || must_linger() || must_ask_for_tasks() ||
                                     (must_report_waiting() && report_waiting_at_ == never));
}

/// REPORT-1
bool Executor::is_held_up_by_driver() const {
  const auto is_timed = [](const Execution& execution) { return execution.deadline != never; };
  return core_.welcome.settings.timeline && core_.reports.is_far_ahead() &&
         lifecycle_ < Lifecycle::Stopping && std::ranges::none_of(started_, is_timed);
}

void Executor::set_up() {
  WorkerReady ready;
  try {
    for (const auto& setup : core_.code.setups) setup(core_.welcome.settings.settings);
  } catch (...) {
    ready.failure = current_failure("the worker's set-up function");
  }
  const EventLoop::Locked locked{core_.loop};
  core_.transport.send(node_at(core_.transport.self().node), ready);
  advance_to(Lifecycle::Serving);
  if (ready.failure) exit(1);
}

void Executor::exit(int status) {
  if (std::exchange(lifecycle_, Lifecycle::Exited) == Lifecycle::Exited) return;
  core_.send_last_reports();
  core_.loop.send_last_messages();
  host_.exit(status);
  // A thread cannot be ended from outside, so it is cut off, and its calls are asked to stop.
  core_.loop.hang_up();
  core_.disconnect("its worker has been ended");
  for (Execution& execution : started_) execution.request_stop(false);
}

/// No wait for a future suspends any more, so only a helper thread can hold this up.
void Executor::wind_up() {
  tasks_.clear();
  actors_.drop_all();
  while (true) {
    core_.loop.settle();
    if (core_.fibers.run_next()) continue;
    if (core_.fibers.unfinished() == 0) return;
    core_.loop.wait([this] { return core_.fibers.has_next(); }, never);
  }
}

bool Executor::may_serve_actors() const {
  if (actors_.empty() || !pauses_without_head_ || lifecycle_ >= Lifecycle::Stopping) return true;
  return core_.loop.now() < serving_deadline();
}

Time Executor::serving_deadline() const {
  if (!pauses_without_head_) return never;
  return Time{Duration{worker_.page.serve_until.load(std::memory_order_relaxed)}};
}

void Executor::pause_if_overdue() {
  if (!may_serve_actors()) host_.pause_while([this] { return !may_serve_actors(); });
}

bool Executor::is_needed() const {
  return !started_.empty() || !actors_.empty() || core_.fibers.unfinished() > 0 ||
         core_.caller.objects.lends() || !core_.caller.calls.empty() || core_.caller.actors.keeps_arguments();
}

bool Executor::may_start_task() const {
  return started_tasks_ == 0 || (worker_.timed_waits == 0 && lease_ && lease_->demand.cpus_only());
}

bool Executor::may_run_child() {
  return started_tasks_ > 0 && may_start_task() && core_.caller.tasks.has_work_for(lease_->demand);
}

bool Executor::has_work() {
  return core_.fibers.has_next() || !methods_.empty() || (!tasks_.empty() && may_start_task()) ||
         may_run_child();
}

bool Executor::run_one() {
  if (!core_.fibers.has_next()) core_.loop.settle();
  if (lifecycle_ == Lifecycle::Exited || !has_work()) return false;
  waiting_reported_ = false;
  report_waiting_at_ = never;
  report_blocked(false);
  if (core_.fibers.run_next()) return true;
  if (!methods_.empty()) {
    start(methods_);
    return true;
  }
  if (may_run_child() && core_.caller.tasks.run_here(lease_->demand)) core_.loop.settle();
  if (!tasks_.empty()) start(tasks_);
  return true;
}

void Executor::start(Executions& list) {
  const auto execution = list.begin();
  started_.splice(started_.end(), list, execution);
  try {
    core_.fibers.start([this, execution] { run(execution); }, &*execution);
  } catch (const Error& error) {
    execution->abort({error.code(), execution->name() + " cannot start: " + error.what()}, false);
    discard(started_, execution);
  }
}

void Executor::run(Executions::iterator execution) {
  HostedActor* actor = execution->actor;
  if (actor == nullptr) {
    Instance none;
    ++started_tasks_;
    execution->run(none);
    --started_tasks_;
  } else if (execution->timer.actor && worker_.timers->find(execution->timer) == nullptr) {
    discard(started_, execution);  // Its timer has been cancelled.
    return;
  } else {
    execution->run(actor->instance);
  }

  const bool device_lost = execution->failure() && execution->failure()->code == ErrorCode::DeviceLost &&
                           !core_.welcome.gpus.empty();
  if (actor != nullptr) {
    actors_.finish(*execution, !device_lost);
  } else if (execution->hand_back()) {
    declined_.emplace(execution->caller(), execution->call().lease);
  } else {
    execution->answer();
  }
  if (device_lost) {
    fmt::print(stderr, "{} lost its GPU context, so this worker is being replaced\n", execution->name());
    worker_.page.running = execution->id();
    exit(1);
  }
  discard(started_, execution);
}

void Executor::discard(Executions& list, Executions::iterator execution) {
  HostedActor* actor = execution->actor;
  list.erase(execution);
  if (actor != nullptr && &list != &actor->mailbox) actors_.on_call_ended(*actor);
}

bool Executor::may_exit() const {
  if (lifecycle_ == Lifecycle::Stopping) return actors_.empty();
  return lifecycle_ >= Lifecycle::Retiring && !is_needed();
}

bool Executor::must_linger() const {
  return lifecycle_ == Lifecycle::Retiring && started_.empty() && actors_.empty();
}

bool Executor::must_ask_for_tasks() const { return !declined_.empty() && may_start_task(); }

bool Executor::must_report_waiting() const { return started_tasks_ > 0 && !waiting_reported_; }

void Executor::handle_idle() {
  if (may_exit()) exit(0);
  if (lifecycle_ == Lifecycle::Exited) return;
  if (must_linger()) {
    advance_to(Lifecycle::Lingering);
    core_.transport.send(node_at(core_.transport.self().node), Lingering{});
  }
  if (must_ask_for_tasks()) {
    for (const auto& [caller, lease] : std::exchange(declined_, {}))
      core_.transport.send(caller, WorkerIdle{lease});
    waiting_reported_ = false;
  }
  if (!must_report_waiting()) return;
  const Time now = core_.loop.now();
  if (report_waiting_at_ == never) report_waiting_at_ = now + short_wait;
  if (now >= report_waiting_at_) report_waiting();
}

void Executor::report_waiting() {
  std::map<std::pair<Address, LeaseId>, std::uint32_t> waiting;
  for (const Execution& execution : started_) {
    if (may_start_task() && execution.call().lease != LeaseId{})
      ++waiting[{execution.caller(), execution.call().lease}];
  }
  for (const auto& [holder, count] : waiting)
    core_.transport.send(holder.first, WorkerIdle{holder.second, count});
  waiting_reported_ = true;
  report_waiting_at_ = never;
  report_blocked(true);
}

void Executor::report_blocked(bool blocked) {
  if (!lease_ || std::exchange(reported_blocked_, blocked) == blocked) return;
  const Demand& demand = lease_->demand;
  const bool takes_work = may_start_task() && !demand.spread && !demand.max_calls &&
                          std::cmp_less(started_tasks_, max_waiting_tasks);
  core_.transport.send(placement_address, LeaseBlocked{lease_->lease, blocked, takes_work});
  core_.loop.flush();
}

template <class Visit>
void Executor::for_each_execution(Visit visit) {
  const auto visit_all = [&](Executions& list) {
    for (auto next = list.begin(); next != list.end();) visit(list, next++);
  };
  visit_all(started_);
  visit_all(tasks_);
  for (auto& [id, actor] : actors_.all()) visit_all(actor.mailbox);
  visit_all(methods_);
}

void Executor::on_frame(const Frame& frame) {
  dispatch(Inbox<RunCall, StreamCredit, CancelCall, TakeLease, LeaseLent, PauseWithoutHead, Retire, ExitNow,
                 StateCommitted, SettledCalls, SetUpActor, HostActor, StopActor, DropActor, DescribeCode,
                 WaitsFound>{},
           frame, *this, actors_, builds_, deadlocks_);
  if (is_any_of<HostActor>(frame)) core_.loop.wake_at(serving_deadline());
  core_.loop.changed();
}

void Executor::inspect(const InspectProcess& request, ProcessState& state) {
  list_running_calls(started_, actors_, request, core_.loop.now(), state);
  state.is_needed = is_needed();
}

void Executor::on(Address /*from*/, TakeLease message) {
  if (!lease_ || lease_->lease < message.lease) {  // An earlier holder's message may come late.
    reported_blocked_ = false;
    worker_.holds_more_than_cpus = !message.demand.cpus_only();
    worker_.handed_back.clear();
    lease_ = std::move(message);
  }
}

void Executor::on(Address /*from*/, const LeaseLent& /*message*/) {
  reported_blocked_.reset();
  waiting_reported_ = false;
}

void Executor::on(Address from, RunCall message) {
  std::vector<Input> inputs = core_.caller.objects.receive(std::move(message.arguments), from);
  const Code* code = builds_.accept(from, message);
  if (code == nullptr) return;
  core_.watcher.watch(from);

  if (message.actor) {
    actors_.accept(from, *code, std::move(message), std::move(inputs));
  } else if (message.lease == LeaseId{}) {
    tasks_.emplace_front(worker_, from, *code, std::move(message), std::move(inputs));
  } else {
    const Time now = core_.loop.recent();
    tasks_.emplace_back(worker_, from, *code, std::move(message), std::move(inputs)).arrived = now;
    core_.loop.wake_at(now + longest_queueing);
  }
}

void Executor::on(Address from, const CancelCall& message) {
  const ObjectId id{from, static_cast<std::uint64_t>(message.call)};
  for_each_execution([&](Executions& list, Executions::iterator execution) {
    if (execution->id() != id) return;
    if (&list != &started_) {
      execution->abort({ErrorCode::Cancelled, execution->name() + " was cancelled"}, false);
      discard(list, execution);
      return;
    }
    execution->request_stop(message.force);
    if (message.force) {
      execution->deadline = core_.loop.now();
      core_.loop.wake_at(execution->deadline);
    }
  });
}

void Executor::on(Address from, const StreamCredit& message) {
  const ObjectId id{from, static_cast<std::uint64_t>(message.call)};
  if (const auto started = std::ranges::find(started_, id, &Execution::id); started != started_.end()) {
    started->allow_items(message.limit);
    return;
  }
  for_each_execution([&](Executions& /*list*/, Executions::iterator execution) {
    if (execution->id() == id) execution->allow_items(message.limit);
  });
}

void Executor::on(Address /*from*/, const PauseWithoutHead& message) {
  pauses_without_head_ = message.pauses;
}

void Executor::on(Address /*from*/, const Retire& /*message*/) { advance_to(Lifecycle::Retiring); }

void Executor::on(Address /*from*/, const ExitNow& /*message*/) {
  if (!started_.empty() && !actors_.any_has_work_at_stop()) {
    exit(0);
    return;
  }
  // Its node allows a little time for its actors' stop hooks and destructors.
  advance_to(Lifecycle::Stopping);
  tasks_.clear();
  actors_.drop_all();
}

void Executor::on_death(const ProcessGone& gone) {
  // An actor finishes what it was asked to do, unless that is a stream that nobody will read.
  for_each_execution([&](Executions& list, Executions::iterator execution) {
    if (execution->caller() != gone.process || (execution->actor != nullptr && !execution->call().stream))
      return;
    if (&list == &started_) {
      execution->request_stop(false);
      if (execution->actor == nullptr) {
        execution->deadline = core_.loop.now() + orphan_time;
        core_.loop.wake_at(execution->deadline);
      }
    } else {
      discard(list, execution);
    }
  });
  actors_.on_death(gone.process);
  builds_.on_death(gone.process);
  core_.loop.changed();
}

void Executor::on_time() {
  pause_if_overdue();
  if (!actors_.empty()) core_.loop.wake_at(serving_deadline());
  if (const std::optional<std::string> stuck = actors_.on_time()) {
    fmt::print(stderr, "{} has taken too long to stop, so this worker is being ended\n", *stuck);
    exit(1);
    return;
  }
  deadlocks_.on_time();
  for (auto task = tasks_.begin(); task != tasks_.end();) {
    if (task->call().lease == LeaseId{}) {
      ++task;
      continue;
    }
    if (!core_.loop.reached(task->arrived + longest_queueing)) break;
    core_.transport.send(task->caller(), CallDeclined{task->call().call});
    declined_.emplace(task->caller(), task->call().lease);
    task = tasks_.erase(task);
    core_.loop.changed();
  }
  for (Execution& execution : started_) {
    if (execution.deadline != never && core_.loop.reached(execution.deadline)) enforce_deadline(execution);
  }
}

void Executor::enforce_deadline(Execution& execution) {
  const double seconds = std::chrono::duration<double>{execution.call().time_limit.value_or(0s)}.count();
  const bool is_task = execution.actor == nullptr;
  // A call that was cancelled has been settled by its caller, which ignores this answer.
  execution.abort(
      {ErrorCode::Timeout, fmt::format("{} ran past its time limit of {:g} s", execution.name(), seconds)},
      is_task);
  if (is_task && execution.is_running()) exit(1);
  execution.deadline = is_task ? core_.loop.now() + time_to_unwind : never;
  core_.loop.wake_at(execution.deadline);
}

}  // namespace troupe::detail
