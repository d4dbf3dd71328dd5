#include "worker/hosted_actors.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "hosting/schema.hpp"

namespace troupe::detail {
namespace {

using Purpose = Execution::Purpose;

/// Below this, a caller's usual limit leaves calls queued even when all that can run are running.
constexpr int concurrency_to_announce = 2048;
constexpr std::chrono::seconds time_to_stop{60};

/// It does nothing. The state is saved after it, as after any call.
const Code& snapshot_code() {
  static const Code code{.name = "a snapshot", .callable = {.run = [](Invocation&, Context&, Instance&) {}}};
  return code;
}

std::optional<Failure> why_not_constructible(const Code* code, const HostActor& message,
                                             const std::optional<SetUpActor>& setup) {
  if (code == nullptr) {
    return Failure{ErrorCode::Unregistered, "it is not registered in the worker's program, " +
                                                program_path() +
                                                ": add it to the Registry before serve_if_worker"};
  }
  std::optional<std::string> conflict;
  if (setup && !setup->extras.constructor_schema.empty()) {
    conflict = compare_schemas(setup->extras.constructor_schema, code->schema, {"the caller", "the worker"})
                   .conflict;
  } else if (const auto hash = message.constructor.signature_hash;
             hash != 0 && hash != code->id.signature_hash) {
    conflict = "here it is `" + code->callable.signature + "`";
  }
  if (!conflict) return std::nullopt;
  return Failure{
      ErrorCode::TypeMismatch,
      fmt::format("its constructor is another in the worker's program, {}: {}", program_path(), *conflict)};
}

}  // namespace

std::string title_of(const HostedActor& actor) {
  const bool is_named = actor.setup && !actor.setup->name.name.empty();
  return is_named ? "actor '" + to_string(actor.setup->name) + "'"
                  : "actor " + to_string(actor.incarnation.actor);
}

HostedActor* HostedActors::find(ObjectId actor) {
  const auto found = actors_.find(actor);
  return found == actors_.end() ? nullptr : &found->second;
}

HostedActor* HostedActors::find(Incarnation incarnation) {
  HostedActor* actor = find(incarnation.actor);
  return actor != nullptr && actor->incarnation.number == incarnation.number ? actor : nullptr;
}

bool HostedActors::any_has_work_at_stop() const {
  return std::ranges::any_of(actors_, [](const auto& entry) { return entry.second.has_work_at_stop(); });
}

// Starting.

void HostedActors::on(Address /*from*/, SetUpActor message) { next_setup_ = std::move(message); }

void HostedActors::on(Address from, HostActor message) {
  std::vector<Input> inputs = core_.caller.objects.receive(std::move(message.arguments), from);
  std::optional<SetUpActor> setup = std::exchange(next_setup_, std::nullopt);
  const Code* code = core_.code.find(message.constructor);
  if (const std::optional<Failure> failure = why_not_constructible(code, message, setup)) {
    core_.transport.send(head_address, ActorHosted{message.incarnation, failure});
    return;
  }
  HostedActor& actor = actors_[message.incarnation.actor];
  actor.incarnation = message.incarnation;
  actor.type = code;
  actor.traits = &core_.code.traits_of(*code);
  actor.concurrency = message.concurrency;
  if (setup) set_up(actor, std::move(*setup));
  const RunCall construction{.call = CallId{message.incarnation.actor.serial}};
  Execution& constructor = ready_.emplace_back(worker_, from, *code, construction, std::move(inputs));
  constructor.actor = &actor;
  constructor.purpose = Purpose::Start;
  ++actor.admitted;
}

void HostedActors::set_up(HostedActor& actor, SetUpActor setup) {
  if (setup.log) core_.reports.copy_to(*setup.log);
  if (setup.extras.durable) {
    actor.durable = std::make_unique<Durability>(
        Durability{{core_, *actor.traits, {{}, setup.name, actor.type->name, actor.incarnation}},
                   {core_, setup.name, actor.incarnation},
                   setup.extras.snapshot_every.has_value()});
  }
  actor.setup = std::make_unique<const SetUpActor>(std::move(setup));
  core_.transport.send(head_address, ActorSetUp{actor.incarnation, actor.has_work_at_stop()});
}

void HostedActors::finish_start(HostedActor& actor, const Execution& constructor) {
  report_progress(actor);
  core_.transport.send(head_address, ActorHosted{actor.incarnation, constructor.failure()});
  if (constructor.failure()) return;
  actor.has_started = true;
  if (actor.stage == Stage::Starting) actor.stage = Stage::Serving;
  if (!actor.durable || !actor.durable->takes_snapshots) return;
  const std::optional<Duration> period = actor.setup->extras.snapshot_every;
  worker_.timers->add(actor.incarnation.actor,
                      {&snapshot_code(), {}, period, deadline_of(core_.loop, period)});
}

/// ACTOR-3. The message is flushed at once, because the next call may crash this worker.
void HostedActors::report_progress(const HostedActor& actor) {
  if (actor.incarnation.number == 0) return;
  core_.transport.send(head_address, ActorProgress{actor.incarnation, actor.has_served});
  core_.loop.flush();
}

// Serving.

void HostedActors::accept(Address from, const Code& method, RunCall&& call, std::vector<Input>&& inputs) {
  // The head tells the caller what became of an actor that is not here.
  HostedActor* actor = find(call.actor.value());
  if (actor == nullptr || actor->dropped || actor->stage == Stage::Leaving) return;
  if (actor->setup || actor->concurrency >= concurrency_to_announce) note_caller(*actor, from);
  if (actor->durable && actor->durable->gate.answer_from_receipt(from, call.call)) return;
  actor->mailbox.emplace_back(worker_, from, method, std::move(call), std::move(inputs)).actor = actor;
  advance(*actor);
}

void HostedActors::note_caller(HostedActor& actor, Address caller) {
  if (actor.callers.insert(caller).second && actor.concurrency >= concurrency_to_announce)
    core_.transport.send(caller, ActorConcurrency{actor.incarnation, actor.concurrency});
}

Execution& HostedActors::add_own_call(Executions& list, HostedActor& actor, const Code& code, Purpose purpose,
                                      std::vector<Input> inputs) {
  const RunCall call{.call = CallId{core_.caller.objects.make()->id.serial}};
  Execution& execution = list.emplace_back(worker_, core_.transport.self(), code, call, std::move(inputs));
  execution.actor = &actor;
  execution.purpose = purpose;
  return execution;
}

void HostedActors::fire(TimerId id) {
  HostedActor* actor = find(id.actor);
  const ActorTimers::Entry* timer = worker_.timers->find(id);
  if (actor == nullptr || timer == nullptr) return;
  const bool is_snapshot = timer->method == &snapshot_code();
  if (is_snapshot && !actor->durable->has_unsaved_calls && actor->admitted == 0) {
    worker_.timers->on_call_ended(id);
    return;
  }
  const Purpose purpose = is_snapshot ? Purpose::Snapshot : Purpose::Timer;
  add_own_call(actor->mailbox, *actor, *timer->method, purpose, timer->inputs).timer = id;
  Executions& mailbox = actor->mailbox;
  if (is_snapshot) mailbox.splice(mailbox.begin(), mailbox, std::prev(mailbox.end()));
  advance(*actor);
  core_.loop.changed();
}

void HostedActors::finish(Execution& call, bool stores_state) {
  HostedActor& actor = *call.actor;
  if (call.purpose == Purpose::Start) {
    finish_start(actor, call);
    return;
  }
  const bool is_service = call.purpose == Purpose::Call || call.purpose == Purpose::Timer;
  if (is_service && stores_state && !std::exchange(actor.has_served, true)) report_progress(actor);
  if (call.purpose != Purpose::Call) {
    if (call.failure() && !call.cancelled()) warn(actor, call.failure()->without_exception().message);
    worker_.timers->on_call_ended(call.timer);
  }
  if (actor.durable && stores_state) store(actor, call);
  if (!actor.stores_each_call() || !stores_state) {
    call.answer();
  } else if (std::optional<CallOutcome> answer = call.take_answer()) {
    actor.durable->gate.release(std::move(*answer));
  }
}

void HostedActors::store(HostedActor& actor, Execution& call) {
  Durability& durable = *actor.durable;
  if (const std::optional<Failure>& failure = call.saving_failure()) {
    if (durable.takes_snapshots) {
      durable.has_lost_snapshot = true;
      if (call.purpose == Purpose::Stop && !actor.dropped) refuse_to_stop(actor, *failure);
    } else {
      roll_back(actor, failure->message);
    }
  } else if (!call.saves_state()) {
    durable.has_unsaved_calls = true;
  } else {
    durable.has_unsaved_calls = false;
    std::optional<Receipt> receipt = durable.takes_snapshots ? std::nullopt : call.receipt();
    durable.gate.add(call.take_changes(), call.id(), std::move(receipt));
  }
}

void HostedActors::on(Address /*from*/, const StateCommitted& message) {
  HostedActor* actor = find(message.incarnation);
  if (actor == nullptr) return;
  Durability& durable = *actor->durable;
  durable.gate.on(message);
  if (const std::optional<Failure> failure = durable.gate.failure(); failure && durable.takes_snapshots) {
    durable.gate.forget_failure();
    durable.has_lost_snapshot = true;
    durable.has_unsaved_calls = true;
    warn(*actor, failure->message);
    if (actor->stage == Stage::Stopping && !actor->dropped && actor->admitted == 0)
      refuse_to_stop(*actor, *failure);
  } else if (failure) {
    roll_back(*actor, failure->message);
  }
  for (Execution& call : started_) {
    if (call.actor == actor && call.call().stream) call.wake_fibers();
  }
  advance(*actor);
}

void HostedActors::on(Address from, const SettledCalls& message) {
  if (HostedActor* actor = find(message.actor); actor != nullptr && actor->durable)
    actor->durable->gate.on(from, message);
}

void HostedActors::on_death(Address process) {
  for (auto& [id, actor] : actors_) {
    actor.callers.erase(process);
    if (actor.durable) actor.durable->gate.on_death(process);
  }
}

/// A timer that fails in each period would otherwise fill the log.
void HostedActors::warn(HostedActor& actor, std::string text) {
  if (text == actor.last_warning) return;
  core_.reports.send_at_once(fmt::format("in {}: {}", title_of(actor), text));
  actor.last_warning = std::move(text);
}

void HostedActors::on_call_ended(HostedActor& actor) {
  --actor.admitted;
  advance(actor);
}

/// Does what the actor's stage allows now. That may be its end.
void HostedActors::advance(HostedActor& actor) {
  for (; actor.stage == Stage::Serving && !actor.mailbox.empty() && actor.admitted < actor.concurrency;
       ++actor.admitted)
    ready_.splice(ready_.end(), actor.mailbox, actor.mailbox.begin());
  if (actor.stage == Stage::Draining && actor.admitted == 0) begin_stopping(actor);
  if (actor.stage != Stage::Stopping || actor.admitted > 0) return;
  if (!actor.durable || actor.durable->gate.is_idle() || core_.loop.disconnection()) leave(actor);
}

// Stopping.

void HostedActors::on(Address /*from*/, const StopActor& message) {
  HostedActor* actor = find(message.incarnation);
  if (actor == nullptr) return;
  if (actor->stage == Stage::Draining && !actor->dropped && !actor->rollback_cause) {
    refuse_to_stop(*actor, {ErrorCode::Timeout, "a call was still running"});
    advance(*actor);
    return;
  }
  if (actor->stage != Stage::Serving) return;
  actor->stage = Stage::Draining;
  set_deadline(*actor, core_.welcome.settings.warn_after);
  if (message.cancels_calls) cancel_running_calls(*actor);
  advance(*actor);
}

void HostedActors::on(Address /*from*/, const DropActor& message) {
  HostedActor* actor = find(message.actor);
  if (actor == nullptr) return;
  if (actor->stage == Stage::Leaving) {
    erase(*actor);
    return;
  }
  actor->dropped = true;
  actor->mailbox.clear();
  stop_deadlines_.erase(message.actor);
  if (actor->admitted > 0 && (actor->stage != Stage::Stopping || core_.loop.disconnection())) {
    actor->admitted -=
        static_cast<int>(ready_.remove_if([&](const Execution& call) { return call.actor == actor; }));
    cancel_running_calls(*actor);
  }
  actor->stage = std::max(actor->stage, Stage::Draining);
  advance(*actor);
}

void HostedActors::drop_all() {
  for (auto next = actors_.begin(); next != actors_.end();) on({}, DropActor{(next++)->first});
}

void HostedActors::cancel_running_calls(const HostedActor& actor) {
  for (Execution& call : started_) {
    if (call.actor == &actor) call.request_stop(false);
  }
}

void HostedActors::roll_back(HostedActor& actor, const std::string& cause) {
  if (actor.rollback_cause) return;
  actor.rollback_cause = cause;
  if (actor.dropped) warn(actor, cause);
  actor.stage = std::max(actor.stage, Stage::Draining);
  set_deadline(actor, time_to_stop);
  // Those that have not started go to the next incarnation.
  actor.admitted -=
      static_cast<int>(ready_.remove_if([&](const Execution& call) { return call.actor == &actor; }));
  if (actor.durable->gate.failure()) cancel_running_calls(actor);
}

void HostedActors::begin_stopping(HostedActor& actor) {
  actor.stage = Stage::Stopping;
  if (!actor.dropped) set_deadline(actor, time_to_stop);
  if (!actor.has_started || !actor.has_work_at_stop() || actor.rollback_cause || core_.loop.disconnection())
    return;
  add_own_call(ready_, actor, actor.traits->on_stop ? *actor.traits->on_stop : snapshot_code(),
               Purpose::Stop);
  ++actor.admitted;
}

void HostedActors::refuse_to_stop(HostedActor& actor, Failure why) {
  if (actor.stage == Stage::Stopping && actor.traits->on_start) {  // To undo the stop hook.
    worker_.timers->cancel_those_of_start_hook(actor.incarnation.actor);
    add_own_call(ready_, actor, *actor.traits->on_start, Purpose::Timer).is_start_hook = true;
    ++actor.admitted;
  }
  actor.stage = Stage::Serving;
  stop_deadlines_.erase(actor.incarnation.actor);
  core_.transport.send(head_address, StopRefused{actor.incarnation, std::move(why)});
}

/// ACTOR-1: the head hears of it only after the destructor.
void HostedActors::leave(HostedActor& actor) {
  std::optional<ActorStopped> stopped;
  if (!actor.dropped) {
    stopped = {actor.incarnation, {actor.callers.begin(), actor.callers.end()}, actor.rollback_cause};
    for (const Address caller : actor.callers) core_.transport.send(caller, ActorLeft{actor.incarnation});
  }
  core_.fibers.post([this, instance = std::move(actor.instance), stopped]() mutable {
    {
      const EventLoop::Unlocked unlocked{core_.loop};
      instance = nullptr;
    }
    if (!stopped) return;
    if (const HostedActor* left = find(stopped->incarnation)) erase(*left);
    core_.transport.send(head_address, *stopped);
  });
  actor.stage = Stage::Leaving;
  actor.mailbox.clear();
  worker_.timers->cancel_all(actor.incarnation.actor);
  if (actor.dropped) erase(actor);
}

void HostedActors::erase(const HostedActor& actor) {
  const ObjectId id = actor.incarnation.actor;
  stop_deadlines_.erase(id);
  actors_.erase(id);
}

void HostedActors::set_deadline(const HostedActor& actor, Duration time) {
  if (!actor.dropped) {
    stop_deadlines_[actor.incarnation.actor] = deadline_of(core_.loop, time);
    core_.loop.wake_at(stop_deadlines_[actor.incarnation.actor]);
  }
}

std::optional<std::string> HostedActors::on_time() {
  while (const std::optional<TimerId> due = worker_.timers->take_due()) fire(*due);
  for (auto next = stop_deadlines_.begin(); next != stop_deadlines_.end();) {
    const auto [id, deadline] = *next++;
    if (!core_.loop.reached(deadline)) continue;
    HostedActor& actor = actors_.at(id);
    if (actor.stage != Stage::Draining || actor.rollback_cause) return title_of(actor);
    const auto running = std::ranges::find(started_, &actor, &Execution::actor);
    const double seconds = std::chrono::duration<double>{core_.welcome.settings.warn_after}.count();
    refuse_to_stop(actor, {ErrorCode::Timeout,
                           fmt::format("{} was still running after {:g} s",
                                       running != started_.end() ? running->name() : "a call", seconds)});
    advance(actor);
    core_.loop.changed();
  }
  return std::nullopt;
}

}  // namespace troupe::detail
