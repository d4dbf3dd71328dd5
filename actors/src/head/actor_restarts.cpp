// The part of the ActorDirectory that starts an actor again, after a failure or on request.

#include <fmt/core.h>

#include <algorithm>

#include "head/actor_directory.hpp"

namespace troupe::detail {
namespace {

constexpr std::chrono::seconds time_to_stop_on_request{3};
/// A worker ends itself after 60 s in a stop hook or a last snapshot, unless it is frozen.
constexpr std::chrono::seconds time_for_work_at_stop{65};

/// Whether constructing an actor again would fail in the same way.
bool is_permanent(ErrorCode code, const std::vector<SentArgument>& arguments) {
  const auto can_be_lost = [](const SentArgument& argument) {
    return argument.value.block || !argument.value.references.empty();
  };
  const bool is_loss = code == ErrorCode::ObjectLost || code == ErrorCode::OwnerDied;
  return code == ErrorCode::Unregistered || (is_loss && std::ranges::any_of(arguments, can_be_lost));
}

std::string when(Duration pause) {
  return pause > Duration::zero() ? fmt::format("in {:g} s", std::chrono::duration<double>{pause}.count())
                                  : "now";
}

}  // namespace

std::string ActorDirectory::after_restarts(const Record& record) {
  return spent_restarts(record) > 0 ? fmt::format(" after {} restarts", spent_restarts(record)) : "";
}

void ActorDirectory::on_crash(ObjectId actor, const std::string& report, bool out_of_memory, Time safe_from) {
  Record& record = records_.at(actor);
  if (const auto found = followers_.find(actor); out_of_memory && found != followers_.end()) {
    for (const Address follower : found->second) transport_.send(follower, ActorOutOfMemory{actor});
  }
  if (recover_in_upgrade(record, {ErrorCode::ActorDied, "crashed: " + report}, WorkerDisposition::Kill,
                         safe_from))
    return;
  if (record.current.is_restart_asked) {
    const std::string event = "was restarted on request, by force";
    log(record.spec, actor, event);
    ++record.free_restarts;
    begin_next_incarnation(record, event, safe_from);
    return;
  }
  if (record.current.is_stopping) ++record.free_restarts;  // It was to start again anyway.
  if (!record.current.is_stopping && !has_restarts_left(record)) {
    // This code goes to the calls that never reached the actor. They get OutOfMemory only if the constructor
    // ran out of memory, just as they would get an exception that it threw.
    const ErrorCode code =
        out_of_memory && !record.state.worker ? ErrorCode::OutOfMemory : ErrorCode::ActorDied;
    lose(record, {code, fmt::format("died{}: {}", after_restarts(record), report)}, WorkerDisposition::Kill);
    return;
  }
  const Duration pause = restart(record, "crashed and is being restarted: " + report, safe_from);
  const std::string event = fmt::format("crashed, and restarts {}: {}", when(pause), report);
  // If the actor is not detached, its callers learn of the crash when their calls fail.
  if (record.spec.detached) {
    log(record.spec, actor, event);
  } else {
    log_by_id(record.spec, actor, event);
  }
}

/// An actor that has never been constructed ends at once, since its arguments are the likely cause.
void ActorDirectory::on_failed_start(Record& record, const Failure& cause, WorkerDisposition disposition) {
  if (recover_in_upgrade(record, cause, disposition, clock_.now())) return;
  if (!record.was_constructed || is_permanent(cause.code, *record.arguments) || !has_restarts_left(record)) {
    lose(record, cause, disposition);
    return;
  }
  leave_host(record, disposition);
  const Duration pause = restart(record, cause.message, clock_.now());
  log(record.spec, record.state.incarnation.actor,
      fmt::format("restarts {}. It {}", when(pause), cause.message));
}

bool ActorDirectory::has_restarts_left(const Record& record) {
  return std::cmp_less(spent_restarts(record), record.spec.restarts);
}

/// `cause` completes the sentence "the actor ...". Returns the pause. The caller then calls `on_time`.
Duration ActorDirectory::restart(Record& record, const std::string& cause, Time safe_from) {
  const Time due = std::max(safe_from, clock_.now() + record.backoff.on_failure());
  begin_next_incarnation(record, cause, due);
  return std::chrono::round<std::chrono::milliseconds>(due - clock_.now());
}

void ActorDirectory::begin_next_incarnation(Record& record, const std::string& cause, Time due) {
  const Incarnation last = record.state.incarnation;
  record.state = {
      .incarnation = {last.actor, last.number + 1},
      .cause = Failure{ErrorCode::ActorDied, fmt::format("the actor {} {}", record.spec.type, cause)}};
  record.current = {};
  publish(record);
  restarts_due_.emplace(due, last.actor);
}

void ActorDirectory::on(Address from, const RestartActor& message) {
  Record* record = find(message.actor);
  std::optional<Failure> obstacle;
  if (record == nullptr) {
    obstacle = {ErrorCode::NotFound, "it has ended"};
  } else if (is_job_supervisor(record->spec)) {
    obstacle = {ErrorCode::InvalidArgument, "it is a job"};
  } else if (!keeps_arguments(*record)) {
    obstacle = {ErrorCode::InvalidArgument,
                "it was spawned without `restarts`, `detached` or `durable`, so its arguments are not kept"};
  } else if (!record->state.worker || upgrades_.contains(message.actor)) {
    obstacle = {ErrorCode::InvalidArgument, "it is starting or being upgraded"};
  } else if (record->spec.shared_worker && !record->current.can_stop) {
    obstacle = cannot_stop();
  }
  if (obstacle) {
    transport_.refuse(from, message.ticket,
                      {obstacle->code, "cannot restart the actor: " + obstacle->message});
    return;
  }
  transport_.answer(from, message, true);
  if (std::exchange(record->current.is_restart_asked, true)) return;
  stop(*record);
  const Time due = clock_.now() + (record->current.can_stop ? time_to_stop_on_request : Duration{});
  // Ending a shared worker would cost other actors their state.
  if (!record->spec.shared_worker)
    clock_.wake_at(forced_stops_due_.emplace(due, record->state.incarnation)->first);
}

void ActorDirectory::on_restart_refused(Record& record, const Failure& why) {
  const Incarnation incarnation = record.state.incarnation;
  std::erase_if(forced_stops_due_, [&](const auto& due) { return due.second == incarnation; });
  if (why.code == ErrorCode::Timeout && !record.spec.shared_worker) {
    record.current.was_stopped_twice = true;
    force_stop(incarnation);
    return;
  }
  record.current.is_restart_asked = record.current.was_stopped_twice = false;
  log(record.spec, incarnation.actor, "was not restarted: " + why.message);
}

void ActorDirectory::force_stop(Incarnation incarnation) {
  Record* record = find(incarnation);
  if (record == nullptr || !record->state.worker) return;
  // Only its worker knows whether the time has gone to its calls, or to saving its state.
  if (record->current.has_work_at_stop && !std::exchange(record->current.was_stopped_twice, true)) {
    transport_.send(record->state.worker, StopActor{incarnation});
    clock_.wake_at(forced_stops_due_.emplace(clock_.now() + time_for_work_at_stop, incarnation)->first);
    return;
  }
  transport_.send(node_at(record->state.worker.node),
                  EndLease{hosts_.at(record->host).lease, WorkerDisposition::Kill});
}

}  // namespace troupe::detail
