#include "worker/executor.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <map>

namespace troupe::detail {
namespace {

using namespace std::chrono_literals;

constexpr Duration longest_queueing = 2ms;  ///< Then a task goes back to its caller.
constexpr Duration short_wait = 1ms;        ///< Past this, waiting tasks give up the worker.
constexpr Duration orphan_time = 1s;        ///< For a task whose caller has died.
constexpr Duration time_to_unwind = 100ms;  ///< For a suspended task that must end.

}  // namespace

Executor::Executor(const std::shared_ptr<Core>& core, StatusPage& page, std::function<void(int)> on_exit)
    : core_{*core}, place_{*core, Context{core}, page}, on_exit_{std::move(on_exit)} {}

void Executor::serve() {
  core_.start(*this);
  set_up();
  const Pump::Locked locked{core_.pump};
  while (!exited_) {
    if (core_.welcome.settings.timeline) let_driver_catch_up();
    pause_if_overdue();
    if (!run_one()) idle();
  }
  wind_up();
}

void Executor::let_driver_catch_up() {
  const auto is_timed = [](const Activation& activation) { return activation.deadline != never; };
  core_.pump.wait([&] {
    return !core_.is_far_ahead_of_driver() || told_to_exit_ || std::ranges::any_of(started_, is_timed);
  });
}

void Executor::set_up() {
  WorkerReady ready;
  try {
    for (const auto& setup : core_.code.setups) setup(core_.welcome.settings.settings);
  } catch (...) {
    ready.failure = current_failure("the worker's set-up function");
  }
  const Pump::Locked locked{core_.pump};
  core_.links.send(node_at(core_.links.self().node), ready);
  if (ready.failure) exit(1);
}

void Executor::exit(int status) {
  if (std::exchange(exited_, true)) return;
  const Time patience = core_.pump.now() + 1s;
  do {
    core_.links.flush_rings();
    core_.links.flush_socket();
  } while (!core_.links.flushed() && core_.pump.now() < patience && usleep(100) == 0);
  on_exit_(status);

  // A thread cannot be ended from outside, so it is cut off, and its calls are asked to stop.
  core_.links.hang_up();
  core_.disconnect("its worker has been ended");
  for (Activation& activation : started_) activation.request_stop(false);
}

/// No wait suspends any more, so one round of the fibers ends them all.
void Executor::wind_up() {
  tasks_.clear();
  for (auto next = actors_.begin(); next != actors_.end();) on({}, DropActor{(next++)->first});
  do {
    core_.pump.settle();
  } while (core_.fibers.run_next());
}

bool Executor::may_serve_actors() const {
  return actors_.empty() || told_to_exit_ || core_.pump.now() < serving_deadline();
}

Time Executor::serving_deadline() const {
  return Time{Duration{place_.page.serve_until.load(std::memory_order_relaxed)}};
}

/// Stops the whole process, so that a long call and an actor's own threads pause too.
void Executor::pause_if_overdue() {
  while (!may_serve_actors()) {
    place_.page.paused = true;
    if (!may_serve_actors()) raise(SIGSTOP);
    place_.page.paused = false;
  }
}

bool Executor::is_needed() const {
  return !started_.empty() || !actors_.empty() || core_.fibers.unfinished() > 0 ||
         core_.caller.objects.lends() || !core_.caller.calls.empty() || core_.caller.actors.keeps_arguments();
}

bool Executor::may_start_task() const {
  return started_tasks_ == 0 || (place_.timed_waits == 0 && lease_ && lease_->demand.cpus_only());
}

bool Executor::may_run_child() {
  return started_tasks_ > 0 && may_start_task() && core_.caller.tasks.has_work_for(lease_->demand);
}

bool Executor::has_work() {
  return core_.fibers.has_next() || !methods_.empty() || (!tasks_.empty() && may_start_task()) ||
         may_run_child();
}

bool Executor::run_one() {
  if (!core_.fibers.has_next()) core_.pump.settle();
  if (exited_ || !has_work()) return false;
  waiting_reported_ = false;
  report_blocked(false);
  if (core_.fibers.run_next()) return true;
  if (!methods_.empty()) {
    start(methods_);
    return true;
  }
  if (may_run_child() && core_.caller.tasks.run_here(lease_->demand)) core_.pump.settle();
  if (!tasks_.empty()) start(tasks_);
  return true;
}

void Executor::start(Activations& list) {
  const auto activation = list.begin();
  started_.splice(started_.end(), list, activation);
  try {
    core_.fibers.start([this, activation] { run(activation); }, &*activation);
  } catch (const Error& error) {
    activation->abort({error.code(), activation->name() + " cannot start: " + error.what()}, false);
    discard(started_, activation);
  }
}

void Executor::run(Activations::iterator activation) {
  HostedActor* actor = activation->actor;
  if (actor == nullptr) {
    Instance none;
    ++started_tasks_;
    activation->run(none);
    --started_tasks_;
  } else {
    activation->run(actor->instance);
  }

  const bool device_lost = activation->failure() && activation->failure()->code == ErrorCode::DeviceLost &&
                           !core_.welcome.gpus.empty();
  if (activation->caller() == head_address) {
    // The creator lets go of the arguments on this news, so their owners must have counted this process.
    core_.pump.wait([&] { return !core_.caller.objects.registering(); });
    core_.links.send(head_address, ActorHosted{actor->incarnation, activation->failure()});
  } else if (activation->hand_back()) {
    declined_.emplace(activation->caller(), activation->call().lease);
  } else {
    activation->answer();
  }
  if (device_lost) {
    fmt::print(stderr, "{} lost its GPU context, so this worker is being replaced\n", activation->name());
    place_.page.running = activation->id();
    exit(1);
  }
  discard(started_, activation);
}

void Executor::discard(Activations& list, Activations::iterator activation) {
  HostedActor* actor = activation->actor;
  list.erase(activation);
  if (actor == nullptr || &list == &actor->mailbox) return;
  --actor->admitted;
  admit(*actor);
  end_if_done(*actor);
}

void Executor::idle() {
  if (told_to_exit_ || (retired_ && !is_needed())) exit(0);
  if (exited_) return;
  const auto must_linger = [this] { return retired_ && !lingering_ && started_.empty() && actors_.empty(); };
  const auto must_ask = [this] { return !declined_.empty() && may_start_task(); };
  const auto must_report = [this] { return started_tasks_ > 0 && !waiting_reported_; };
  if (must_linger()) {
    lingering_ = true;
    core_.links.send(node_at(core_.links.self().node), Lingering{});
  }
  if (must_ask()) {
    for (const auto& [caller, lease] : std::exchange(declined_, {})) core_.links.send(caller, Hungry{lease});
    waiting_reported_ = false;
  }

  const auto roused = [&] { return has_work() || told_to_exit_ || exited_ || must_ask() || must_linger(); };
  if (!must_report()) {
    core_.pump.wait([&] { return roused() || must_report() || (retired_ && !is_needed()); });
  } else if (!core_.pump.wait(roused, core_.pump.now() + short_wait)) {
    report_waiting();
  }
}

void Executor::report_waiting() {
  std::map<std::pair<Address, LeaseId>, std::uint32_t> waiting;
  for (const Activation& activation : started_) {
    if (may_start_task() && activation.call().lease != LeaseId{})
      ++waiting[{activation.caller(), activation.call().lease}];
  }
  for (const auto& [holder, count] : waiting) core_.links.send(holder.first, Hungry{holder.second, count});
  waiting_reported_ = true;
  report_blocked(true);
}

void Executor::report_blocked(bool blocked) {
  if (!lease_ || std::exchange(reported_blocked_, blocked) == blocked) return;
  const Demand& demand = lease_->demand;
  const bool takes_work = may_start_task() && !demand.spread && !demand.max_calls &&
                          std::cmp_less(started_tasks_, most_waiting_tasks);
  core_.links.send(placement_address, LeaseBlocked{lease_->lease, blocked, takes_work});
  core_.pump.flush();
}

void Executor::admit(HostedActor& actor) {
  for (; !actor.mailbox.empty() && actor.admitted < actor.concurrency; ++actor.admitted) {
    methods_.splice(methods_.end(), actor.mailbox, actor.mailbox.begin());
  }
}

void Executor::end_if_done(HostedActor& actor) {
  if (!actor.dropped || actor.admitted > 0) return;
  core_.post([this, instance = std::move(actor.instance)]() mutable {
    const Pump::Unlocked unlocked{core_.pump};
    instance = nullptr;
  });
  actors_.erase(ObjectId{actor.incarnation.actor});
}

template <class Visit>
void Executor::for_each_activation(Visit visit) {
  const auto visit_all = [&](Activations& list) {
    for (auto next = list.begin(); next != list.end();) visit(list, next++);
  };
  visit_all(started_);
  visit_all(tasks_);
  for (auto& [id, actor] : actors_) visit_all(actor.mailbox);
  visit_all(methods_);
}

void Executor::on_frame(const Frame& frame) {
  dispatch<RunCall, StreamCredit, CancelCall, TakeLease, LeaseLent, HostActor, DropActor, Retire, ExitNow>(
      frame, *this);
  core_.pump.changed();
}

void Executor::on(Address /*from*/, TakeLease message) {
  if (!lease_ || lease_->lease < message.lease) {  // An earlier holder's message may come late.
    reported_blocked_ = false;
    place_.holds_more_than_cpus = !message.demand.cpus_only();
    place_.handed_back.clear();
    lease_ = std::move(message);
  }
}

void Executor::on(Address /*from*/, const LeaseLent& /*message*/) {
  reported_blocked_.reset();
  waiting_reported_ = false;
}

void Executor::on(Address from, RunCall message) {
  std::vector<Input> inputs = core_.caller.objects.receive(std::move(message.arguments), from);
  const Code* code = core_.code.find(message.code);
  if (code == nullptr || code->id.signature_hash != message.code.signature_hash) {
    CallMismatched mismatch{.call = message.call, .program = program_path()};
    if (code != nullptr) mismatch.signature = code->callable.signature;
    core_.links.send(from, mismatch);
    return;
  }
  core_.watcher.watch(from);

  if (message.actor) {
    // The head tells the caller what became of an actor that is not here.
    const auto found = actors_.find(message.actor->actor);
    if (found == actors_.end()) return;
    HostedActor& actor = found->second;
    if (actor.dropped || actor.incarnation.number != message.actor->number) return;
    actor.mailbox.emplace_back(place_, from, *code, std::move(message), std::move(inputs)).actor = &actor;
    admit(actor);
  } else if (message.lease == LeaseId{}) {
    tasks_.emplace_front(place_, from, *code, std::move(message), std::move(inputs));
  } else {
    const Time now = core_.pump.now();
    tasks_.emplace_back(place_, from, *code, std::move(message), std::move(inputs)).arrived = now;
    core_.pump.wake_at(now + longest_queueing);
  }
}

void Executor::on(Address from, const CancelCall& message) {
  const ObjectId id{from, static_cast<std::uint64_t>(message.call)};
  for_each_activation([&](Activations& list, Activations::iterator activation) {
    if (activation->id() != id) return;
    if (&list != &started_) {
      activation->abort({ErrorCode::Cancelled, activation->name() + " was cancelled"}, false);
      discard(list, activation);
      return;
    }
    activation->request_stop(message.force);
    if (message.force) core_.pump.wake_at(activation->deadline = core_.pump.now());
  });
}

void Executor::on(Address from, const StreamCredit& message) {
  const ObjectId id{from, static_cast<std::uint64_t>(message.call)};
  if (const auto started = std::ranges::find(started_, id, &Activation::id); started != started_.end()) {
    started->allow_items(message.limit);
    return;
  }
  for_each_activation([&](Activations& /*list*/, Activations::iterator activation) {
    if (activation->id() == id) activation->allow_items(message.limit);
  });
}

void Executor::on(Address from, HostActor message) {
  std::vector<Input> inputs = core_.caller.objects.receive(std::move(message.arguments), from);
  const Code* code = core_.code.find(message.constructor);
  if (code == nullptr) {
    const Failure missing{ErrorCode::Unregistered, "it is not registered in the worker's program, " +
                                                       program_path() +
                                                       ": add it to the Registry before serve_if_worker"};
    core_.links.send(head_address, ActorHosted{message.incarnation, missing});
    return;
  }
  HostedActor& actor = actors_[message.incarnation.actor];
  core_.pump.wake_at(serving_deadline());
  actor.incarnation = message.incarnation;
  actor.concurrency = message.concurrency;
  const RunCall construction{.call = CallId{message.incarnation.actor.serial}};
  actor.mailbox.emplace_back(place_, from, *code, construction, std::move(inputs)).actor = &actor;
  admit(actor);
}

void Executor::on(Address /*from*/, const DropActor& message) {
  const auto found = actors_.find(message.actor);
  if (found == actors_.end()) return;
  HostedActor& actor = found->second;
  actor.dropped = true;
  actor.mailbox.clear();
  if (actor.admitted > 0) {
    actor.admitted -=
        static_cast<int>(methods_.remove_if([&](const Activation& call) { return call.actor == &actor; }));
    for (Activation& activation : started_) {
      if (activation.actor == &actor) activation.request_stop(false);
    }
  }
  end_if_done(actor);
}

void Executor::on(Address /*from*/, const Retire& /*message*/) { retired_ = true; }

void Executor::on(Address /*from*/, const ExitNow& /*message*/) {
  if (!started_.empty()) {
    exit(0);
    return;
  }
  // An idle worker has time to run its actors' destructors.
  told_to_exit_ = true;
  tasks_.clear();
  for (auto next = actors_.begin(); next != actors_.end();) on({}, DropActor{(next++)->first});
}

void Executor::on_death(const ProcessGone& gone) {
  // An actor finishes what it was asked to do, unless that is a stream that nobody will read.
  for_each_activation([&](Activations& list, Activations::iterator activation) {
    if (activation->caller() != gone.process || (activation->actor != nullptr && !activation->call().stream))
      return;
    if (&list == &started_) {
      activation->request_stop(false);
      if (activation->actor == nullptr)
        core_.pump.wake_at(activation->deadline = core_.pump.now() + orphan_time);
    } else {
      discard(list, activation);
    }
  });
  core_.pump.changed();
}

void Executor::on_time() {
  pause_if_overdue();
  if (!actors_.empty()) core_.pump.wake_at(serving_deadline());
  for (auto task = tasks_.begin(); task != tasks_.end();) {
    if (task->call().lease == LeaseId{}) {
      ++task;
      continue;
    }
    if (!core_.pump.reached(task->arrived + longest_queueing)) break;
    core_.links.send(task->caller(), CallDeclined{task->call().call});
    declined_.emplace(task->caller(), task->call().lease);
    task = tasks_.erase(task);
    core_.pump.changed();
  }
  for (Activation& activation : started_) {
    if (activation.deadline != never && core_.pump.reached(activation.deadline)) enforce_deadline(activation);
  }
}

void Executor::enforce_deadline(Activation& activation) {
  const double seconds = std::chrono::duration<double>{activation.call().time_limit.value_or(0s)}.count();
  const bool is_task = activation.actor == nullptr;
  // A call that was cancelled has been settled by its caller, which ignores this answer.
  activation.abort(
      {ErrorCode::Timeout, fmt::format("{} ran past its time limit of {:g} s", activation.name(), seconds)},
      is_task);
  if (is_task && activation.is_running()) exit(1);
  activation.deadline = is_task ? core_.pump.now() + time_to_unwind : never;
  core_.pump.wake_at(activation.deadline);
}

}  // namespace troupe::detail
