#include "simulation/worker.hpp"

#include <algorithm>

#include "simulation/node.hpp"
#include "simulation/world.hpp"

namespace troupe::detail::simulation {

bool Worker::is_paused(Time now) const {
  return Party::is_paused(now) || (!actors_.empty() && now >= node.serve_until);
}

std::vector<std::uint64_t> Worker::actors() const {
  std::vector<std::uint64_t> salts;
  salts.reserve(actors_.size());
  for (const auto& [id, resident] : actors_) salts.push_back(resident.salt);
  return salts;
}

void Worker::on_message(const Frame& frame) {
  dispatch<TakeLease, LeaseLent, RunCall, CancelCall, StreamCredit, HostActor, DropActor, Retire, ExitNow>(
      frame, *this);
}

void Worker::on(Address /*from*/, TakeLease message) {
  if (lease_ && lease_->lease >= message.lease) return;
  reported_blocked_ = false;
  lease_ = std::move(message);
}

void Worker::on(Address /*from*/, const LeaseLent& /*message*/) {
  world.count("leases lent");
  reported_blocked_.reset();
  report_at_ = now() + 1ms;
}

void Worker::on(Address from, RunCall message) {
  std::vector<Input> inputs = caller.objects.receive(std::move(message.arguments), from);
  watcher.watch(from);
  if (message.actor) {
    const auto found = actors_.find(message.actor->actor);
    if (found == actors_.end() || found->second.dropped ||
        found->second.incarnation.number != message.actor->number)
      return;
    world.require(std::exchange(found->second.last_calls[from], message.call) < message.call, "ACTOR-2",
                  "a call overtook an earlier one");
  }
  const bool is_own_child = !message.actor && message.lease == LeaseId{};
  runs_.insert(is_own_child ? runs_.begin() : runs_.end(),
               {from, std::move(message), now(), std::move(inputs)});
}

void Worker::on(Address from, const CancelCall& message) {
  const auto run =
      std::ranges::find(runs_, ObjectId{from, static_cast<std::uint64_t>(message.call)}, &Run::id);
  if (run == runs_.end()) return;
  if (run->started) {
    stop(*run, message.force);
    if (!message.force || on_stage_ != &*run) return;
  }
  send(from, CallDone{.call = message.call, .failure = Failure{ErrorCode::Cancelled, "it was cancelled"}});
  if (run->started) {
    exit();
  } else {
    runs_.erase(run);
  }
}

void Worker::on(Address from, const StreamCredit& message) {
  const auto run =
      std::ranges::find(runs_, ObjectId{from, static_cast<std::uint64_t>(message.call)}, &Run::id);
  if (run != runs_.end()) run->call.stream->limit = message.limit;
}

void Worker::on(Address from, HostActor message) {
  std::vector<Input> inputs = caller.objects.receive(std::move(message.arguments), from);
  const Incarnation& incarnation = message.incarnation;
  actors_[incarnation.actor] = {incarnation, wire::decode<Plan>(inputs.front().literal.bytes).salt};
  runs_.push_back(
      {from, {.call = CallId{incarnation.actor.serial}, .actor = incarnation}, now(), std::move(inputs)});
  if (incarnation.number > 0) world.count("actors restarted");
  world.check_copies();
}

void Worker::on(Address /*from*/, const DropActor& message) {
  const auto found = actors_.find(message.actor);
  if (found == actors_.end()) return;
  found->second.dropped = true;
  runs_.remove_if([&](const Run& run) { return run.is_for(message.actor) && !run.started; });
  for (Run& run : runs_) {
    if (run.is_for(message.actor)) stop(run, false);
  }
}

void Worker::on_death(const ProcessGone& gone) {
  const auto is_orphan = [&](const Run& run) { return run.caller == gone.process && !run.call.actor; };
  runs_.remove_if([&](const Run& run) { return is_orphan(run) && !run.started; });
  for (Run& run : runs_) {
    if (is_orphan(run)) stop(run, false);
  }
}

void Worker::stop(Run& run, bool force) {
  run.cancelled = true;
  caller.calls.cancel_children(run.id(), force);
}

void Worker::on_quiet() {
  std::erase_if(actors_, [&](const auto& entry) {
    return entry.second.dropped &&
           std::ranges::none_of(runs_, [&](const Run& run) { return run.is_for(entry.first); });
  });
  const bool is_idle = on_stage_ == nullptr && !changed && !start_next();
  decline_overdue();
  if (!is_idle) return;
  if (retired_ && !is_busy()) {
    exit();
    return;
  }
  if (retired_ && runs_.empty() && actors_.empty() && !std::exchange(lingering_, true)) {
    world.count("workers kept as owners");
    send(node_at(node.id()), Lingering{});
  }
  if (!declined_.empty() && may_start_task()) {
    for (const auto& [caller, lease] : std::exchange(declined_, {})) send(caller, Hungry{lease});
    report_at_ = now() + 1ms;
  }
  if (has_waiting_tasks() && reached(report_at_)) report_waiting();
}

bool Worker::has_waiting_tasks() const {
  return std::ranges::any_of(runs_, [](const Run& run) { return run.started && !run.call.actor; });
}

bool Worker::may_start_task() const { return !has_waiting_tasks() || (lease_ && lease_->demand.cpus_only()); }

bool Worker::start_next() {
  const auto next = std::ranges::find_if(runs_, [&](const Run& run) {
    if (run.started || !run.call.actor) return !run.started && may_start_task();
    return std::ranges::none_of(
        runs_, [&](const Run& other) { return other.started && other.is_for(run.call.actor->actor); });
  });
  const bool has_own_child = next != runs_.end() && next->call.lease == LeaseId{};
  if (!has_own_child && has_waiting_tasks() && may_start_task() && caller.tasks.run_here(lease_->demand))
    return true;
  if (next == runs_.end()) return false;
  next->started = true;
  take_stage(*next);
  run([this, next] {
    perform(*next);
    runs_.erase(next);
    on_stage_ = nullptr;
    report_at_ = now() + 1ms;
  });
  return true;
}

void Worker::decline_overdue() {
  runs_.remove_if([&](const Run& run) {
    if (run.started || run.call.lease == LeaseId{} || !reached(run.arrived + 2ms)) return false;
    send(run.caller, CallDeclined{run.call.call});
    declined_.emplace(run.caller, run.call.lease);
    return changed = true;
  });
}

void Worker::report_waiting() {
  std::map<std::pair<Address, LeaseId>, std::uint32_t> waiting;
  for (const Run& run : runs_) {
    if (run.started && may_start_task() && run.call.lease != LeaseId{})
      ++waiting[{run.caller, run.call.lease}];
  }
  for (const auto& [holder, count] : waiting) send(holder.first, Hungry{holder.second, count});
  report_at_ = never;
  report_blocked(true);
}

void Worker::report_blocked(bool blocked) {
  if (!lease_ || std::exchange(reported_blocked_, blocked) == blocked) return;
  const Demand& demand = lease_->demand;
  send(placement_address,
       LeaseBlocked{lease_->lease, blocked, may_start_task() && !demand.spread && !demand.max_calls});
  flush();
}

void Worker::take_stage(Run& run) {
  on_stage_ = &run;
  report_blocked(false);
}

void Worker::announce(Run& run) {
  if (run.call.actor || run.caller == self() || std::exchange(run.announced, true)) return;
  send(run.caller, CallStarted{run.call.call});
  flush();
}

void Worker::await_result(const std::function<bool()>& done) {
  if (done()) return;
  Run& run = *std::exchange(on_stage_, nullptr);
  announce(run);
  changed = true;
  report_at_ = now() + 1ms;
  await([&] { return on_stage_ == nullptr && (done() || run.cancelled); });
  take_stage(run);
  if (!done()) throw Cancelled{"it was cancelled"};
}

void Worker::perform(Run& run) {
  Payload result;
  std::optional<Failure> failure;
  try {
    result = compute(run);
  } catch (const Error& error) {
    failure = Failure::of(error);
  }
  if (run.caller == head_address) {
    await([&] { return !caller.objects.registering(); });
    send(head_address, ActorHosted{*run.call.actor, failure});
  } else {
    send(run.caller, CallDone{run.call.call, caller.objects.send(result, run.caller), failure});
  }
}

Payload Worker::compute(Run& run) {
  const auto plan = wire::decode<Plan>(run.inputs.front().literal.bytes);
  if (run.call.at_most_once) {
    announce(run);
    world.require(world.started_once.insert(plan.salt).second, "TASK-2", "a task with no retries ran twice");
  }
  std::vector<ObjectRef> given = run.inputs.front().literal.references;
  ObjectRef handle;
  if (plan.child == Child::Handle) {
    handle = std::move(given.back());
    given.pop_back();
  }
  std::uint64_t total = plan.salt;
  for (const Input& input : std::span{run.inputs}.subspan(1)) {
    if (input.future) {
      given.push_back(input.future);
    } else {
      total += wire::decode<std::uint64_t>(input.literal.bytes);
      given.insert(given.end(), input.literal.references.begin(), input.literal.references.end());
    }
  }
  for (const ObjectRef& future : given) total += total_of(future);
  sleep(plan.work);

  std::vector<ObjectRef> forwarded;
  if (plan.child == Child::Forwarded) {
    forwarded.push_back(start_child(plan, handle));
  } else if (plan.child == Child::Relayed) {
    const ObjectRef child = start_child(plan, handle);
    await_result([&] { return child->settled; });
    if (child->failure) child->failure->raise();
    total += wire::decode<std::uint64_t>(child->value.bytes);
    forwarded = child->value.references;
  } else if (plan.child != Child::None) {
    total += total_of(start_child(plan, handle));
  }
  if (run.call.stream) return yield_items(run, plan, total);
  return store(total, std::move(forwarded), plan.large, run.caller);
}

ObjectRef Worker::start_child(const Plan& plan, const ObjectRef& handle) {
  std::vector<Input> inputs{first_argument(plan.of_child())};
  if (plan.child == Child::Handle) return call_method(handle, {.retries = 1}, std::move(inputs));
  if (plan.child != Child::NewActor) return call_task(task_code, {}, std::move(inputs));
  return call_method(spawn({.restarts = 1}, {first_argument({.salt = world.draw()})}), {}, std::move(inputs));
}

Payload Worker::yield_items(Run& run, const Plan& plan, std::uint64_t total) {
  const StreamRange& range = *run.call.stream;
  if (range.pick) return store(total + range.first, {}, plan.large, run.caller);
  for (std::uint64_t index = range.first; index < plan.items; ++index) {
    await_result([&] { return index < range.limit; });
    const Payload item = store(total + index, {}, plan.large, run.caller);
    send(run.caller, StreamItem{run.call.call, caller.objects.send(item, run.caller)});
  }
  return {};
}

}  // namespace troupe::detail::simulation
