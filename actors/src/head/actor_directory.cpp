#include "head/actor_directory.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "head/snapshot.hpp"

namespace troupe::detail {
namespace {

constexpr std::size_t deaths_remembered = 10'000;
/// A handle can overtake its actor's declaration, but not by this much.
constexpr std::chrono::seconds declaration_timeout{5};

}  // namespace

ActorDirectory::Record* ActorDirectory::find(ObjectId actor) {
  const auto found = records_.find(actor);
  return found == records_.end() ? nullptr : &found->second;
}

ActorDirectory::Record* ActorDirectory::find(Incarnation incarnation) {
  Record* record = find(incarnation.actor);
  return record != nullptr && record->state.incarnation.number == incarnation.number ? record : nullptr;
}

void ActorDirectory::on(Address from, DescribeActor message) { descriptions_[from] = std::move(message); }

void ActorDirectory::on(Address from, DeclareActor message) {
  auto described = descriptions_.extract(from);
  DescribeActor description = described ? std::move(described.mapped()) : DescribeActor{};
  ActorSpec& spec = message.spec;
  ObjectId actor = message.actor;
  if (recent_deaths_.contains(actor)) return;  // It was killed before this message arrived.
  if (!spec.name.empty()) {
    const auto [entry, is_new] = names_.try_emplace({spec.name_space, spec.name});
    if (!is_new) {
      Record& existing = records_.at(entry->second);
      warn_of_other_build(existing, spec.job, description);
      transport_.answer(from, message,
                        {.actor = entry->second, .type = existing.spec.type, .created = false});
      return;
    }
    actor = {transport_.self(), ++last_named_};
    entry->second = actor;
    transport_.answer(from, message, {.actor = actor, .type = spec.type, .created = true});
  }
  watcher_.watch(from);
  following_[from].insert(actor);
  const auto job = jobs_.find(spec.job);
  if (job != jobs_.end() && spec.detached) ++job->second.detached_actors;
  if (description.extras.durable) transport_.send(state_address, ClaimState{{spec.name_space, spec.name}});
  records_[actor] = {.spec = std::move(spec),
                     .creator = from,
                     .state = {.incarnation = {actor}},
                     .extras = std::move(description.extras)};
  if (job == jobs_.end()) end(actor, {ErrorCode::ActorDied, "lost its program"}, WorkerDisposition::Kill);
}

void ActorDirectory::warn_of_other_build(Record& record, JobId job, const DescribeActor& description) {
  if (!description.shares || is_job_supervisor(record.spec) || record.warned_of_build == job) return;
  std::string difference;
  if (record.extras.durable != description.extras.durable) {
    difference = record.extras.durable ? "is durable" : "is not durable";
  } else if (record.extras.snapshot_every != description.extras.snapshot_every) {
    difference = "has another `snapshot_every`";
  }
  if (record.extras.build != description.extras.build)
    difference += (difference.empty() ? "" : ", and ") + std::string{"runs another build of the program"};
  if (difference.empty()) return;
  record.warned_of_build = job;
  const bool can_upgrade = record.spec.detached && (description.extras.durable || !record.extras.durable);
  transport_.send(job.driver, Log::warning(fmt::format(
                                  "the actor '{}' exists already, and {}{}", record.spec.name, difference,
                                  can_upgrade ? ". To replace it, call `upgrade`" : "")));
}

void ActorDirectory::restore(ArchivedActor actor, Time safe_from) {
  const Name name{actor.spec.name_space, actor.spec.name};
  on(transport_.self(), DeclareActor{.spec = std::move(actor.spec)});
  Record& record = records_.at(names_.at(name));
  record.memory_limit = actor.memory_limit;
  record.extras = std::move(actor.extras);
  if (record.extras.durable) transport_.send(state_address, ClaimState{{name.first, name.second}});
  record.was_constructed = true;
  record.state.cause = {ErrorCode::ActorDied, "the cluster was restarted"};
  std::vector<SentArgument>& sent = record.arguments.emplace();
  for (std::string& bytes : actor.arguments) sent.push_back({.value = {.bytes = std::move(bytes)}});
  clock_.wake_at(restarts_due_.emplace(safe_from, names_.at(name))->first);
}

void ActorDirectory::on(Address from, const FindActor& message) {
  const auto found = names_.find({message.name_space, message.name});
  transport_.answer(
      from, message,
      found == names_.end() ? NamedActor{} : NamedActor{found->second, find(found->second)->spec.type});
}

void ActorDirectory::on(Address /*from*/, LaunchActor message) {
  Record* record = find(message.actor);
  if (record == nullptr) return;
  if (message.failure) {
    lose(*record, {message.failure->code, "never started: " + message.failure->message},
         WorkerDisposition::Kill);
    return;
  }
  record->arguments = std::move(message.arguments);
  place(*record);
}

void ActorDirectory::on(Address /*from*/, const LimitActorMemory& message) {
  if (Record* record = find(message.actor)) record->memory_limit = message.bytes;
}

void ActorDirectory::on(Address from, const ActorHosted& message) {
  Record* record = find(message.incarnation);
  if (record == nullptr) return;
  std::optional<Failure> failure = message.failure;
  if (!failure && record->extras.durable && !record->current.can_stop)
    failure = {ErrorCode::Unsupported,
               "the worker's program is built with a release of Troupe that has no durable actors"};
  if (failure) {
    const ErrorCode code = failure->code == ErrorCode::TaskFailed ? ErrorCode::ActorDied : failure->code;
    on_failed_start(
        *record,
        {code, fmt::format("could not be constructed{}: {}", after_restarts(*record), failure->message)},
        WorkerDisposition::Retire);
    on_time();
    return;
  }
  record->state.worker = record->last_worker = from;
  record->was_constructed = true;
  record->backoff.on_constructed();
  if (record->spec.detached) {
    listener_.on_detached(record->spec, *record->arguments, record->memory_limit, record->extras);
    // A node that restarts comes back with its labels and resources, but with another id.
    if (!record->spec.demand.node) record->spec.demand.wait_for_nodes = true;
  }
  if (!keeps_arguments(*record)) record->arguments->clear();
  publish(*record);
  continue_upgrade(*record);
  move_if_draining(*record);
}

void ActorDirectory::on(Address /*from*/, const ActorProgress& message) {
  if (Record* record = find(message.incarnation)) record->backoff.on_progress(message.has_served);
}

void ActorDirectory::publish(const Record& record) {
  const auto found = followers_.find(record.state.incarnation.actor);
  if (found == followers_.end()) return;
  for (const Address follower : found->second) transport_.send(follower, record.state);
}

void ActorDirectory::on(Address from, const FollowActor& message) {
  const ObjectId actor = message.actor;
  if (!message.follow) {
    if (const auto found = followers_.find(actor); found != followers_.end()) std::erase(found->second, from);
    if (const auto found = following_.find(from); found != following_.end()) found->second.erase(actor);
    return;
  }
  if (const auto dead = recent_deaths_.find(actor); dead != recent_deaths_.end()) {
    transport_.send(from, ActorState{.incarnation = {actor}, .cause = dead->second, .dead = true});
    return;
  }
  watcher_.watch(from);
  followers_[actor].push_back(from);
  following_[from].insert(actor);
  tell_of_clean_stop(from, actor);
  if (const Record* record = find(actor); record == nullptr) {
    clock_.wake_at(unknown_due_.emplace(clock_.now() + declaration_timeout, actor)->first);
  } else if (record->state.worker) {
    transport_.send(from, record->state);
  }
}

void ActorDirectory::on(Address from, const KillActor& message) {
  if (const Record* record = find(message.actor); record != nullptr && record->spec.detached)
    log(record->spec, message.actor, "was killed");
  end(message.actor, {ErrorCode::ActorDied, "was killed"}, WorkerDisposition::Kill);
  transport_.answer(from, message, {});
}

void ActorDirectory::on(Address /*from*/, const ReleaseActor& message) {
  end(message.actor, {ErrorCode::ActorDied, "ended with its last handle"}, WorkerDisposition::Retire);
}

/// `cause` completes the sentence "the actor ...".
void ActorDirectory::end(ObjectId actor, Failure cause, WorkerDisposition disposition, Ending ending) {
  auto entry = records_.extract(actor);
  Record record = entry ? std::move(entry.mapped()) : Record{.state = {.incarnation = {actor}}};
  const ActorSpec& spec = record.spec;
  cause.message = fmt::format("the actor {}{}{}", spec.type, entry ? " " : "", cause.message);
  if (!recent_deaths_.try_emplace(actor, cause).second) return;
  death_order_.push_back(actor);
  if (death_order_.size() > deaths_remembered) {
    recent_deaths_.erase(death_order_.front());
    death_order_.pop_front();
  }

  if (!spec.name.empty()) names_.erase({spec.name_space, spec.name});
  if (spec.detached) listener_.on_detached_end(spec);
  if (const auto job = jobs_.find(spec.job); job != jobs_.end() && spec.detached)
    --job->second.detached_actors;
  if (record.extras.durable) transport_.send(state_address, CloseState{{spec.name_space, spec.name}, actor});
  leave_host(record, disposition);
  vacate(record.next_host, actor, WorkerDisposition::Retire);
  end_upgrade(record, cause);
  record.state = {.incarnation = record.state.incarnation, .cause = std::move(cause), .dead = true};
  if (!spec.name.empty() || ending == Ending::Unasked) list_as_dead(record);
  publish(record);
  followers_.erase(actor);
  clean_stops_.erase(actor);
}

void ActorDirectory::lose(const Record& record, Failure cause, WorkerDisposition disposition) {
  const ObjectId actor = record.state.incarnation.actor;
  const std::string event = "is gone for good. It " + cause.message;
  if (record.spec.detached) {
    log(record.spec, actor, event);
  } else {
    log_by_id(record.spec, actor, event);
  }
  end(actor, std::move(cause), disposition, Ending::Unasked);
}

/// A detached actor's program may be long gone, so the cluster's log takes its place.
void ActorDirectory::log(const ActorSpec& spec, ObjectId actor, const std::string& event) {
  if (is_job_supervisor(spec)) return;
  if (!spec.detached) {
    transport_.send(spec.job.driver, Log::warning(fmt::format("the actor {} {}", spec.type, event)));
    log_by_id(spec, actor, event);
    return;
  }
  const ActorName name{spec.name_space, spec.name};
  const std::string line = fmt::format("the detached actor '{}' {}", to_string(name), event);
  transport_.send(node_at(head_node), ClusterLog{line});
  transport_.send(actor_logs_address, AppendActorLog{.log = name, .lines = Log::warning(line)});
}

void ActorDirectory::log_by_id(const ActorSpec& spec, ObjectId actor, const std::string& event) {
  if (!keeps_all_logs_ || spec.shared_worker) return;  // One crash could end thousands of those.
  transport_.send(actor_logs_address,
                  AppendActorLog{.log = {std::string{logs_by_id}, to_string(actor)},
                                 .lines = Log::warning(fmt::format("the actor {} {}", spec.type, event))});
}

void ActorDirectory::on_death(const ProcessGone& gone, Time safe_from) {
  descriptions_.erase(gone.process);
  if (const auto followed = following_.extract(gone.process)) {
    for (const ObjectId actor : followed.mapped()) {
      if (const auto found = followers_.find(actor); found != followers_.end())
        std::erase(found->second, gone.process);
      const Record* record = find(actor);
      if (record != nullptr && record->creator == gone.process &&
          (record->spec.name.empty() || !record->arguments)) {
        lose(*record, {ErrorCode::ActorDied, "ended with the process that created it: " + gone.report},
             WorkerDisposition::Kill);
      }
    }
  }
  const auto found = host_at_.find(gone.process);
  if (found == host_at_.end()) return;
  const RequestId id = found->second;
  const bool out_of_memory = hosts_.at(id).out_of_memory;
  for (const ObjectId actor : abandon_host(id)) on_crash(actor, gone.report, out_of_memory, safe_from);
  on_time();
}

void ActorDirectory::on_time() {
  while (!restarts_due_.empty() && clock_.reached(restarts_due_.begin()->first)) {
    if (Record* record = find(restarts_due_.extract(restarts_due_.begin()).mapped())) place(*record);
  }
  while (!moves_due_.empty() && clock_.reached(moves_due_.begin()->first)) {
    if (Record* record = find(moves_due_.extract(moves_due_.begin()).mapped())) move_if_draining(*record);
  }
  while (!forced_stops_due_.empty() && clock_.reached(forced_stops_due_.begin()->first))
    force_stop(forced_stops_due_.extract(forced_stops_due_.begin()).mapped());
  while (!unknown_due_.empty() && clock_.reached(unknown_due_.begin()->first)) {
    const ObjectId actor = unknown_due_.extract(unknown_due_.begin()).mapped();
    if (find(actor) == nullptr) end(actor, {ErrorCode::ActorDied, "ended long ago"}, WorkerDisposition::Kill);
  }
}

void ActorDirectory::restart_liveness_timers() {
  for (const auto& [time, actor] : std::exchange(unknown_due_, {}))
    clock_.wake_at(unknown_due_.emplace(clock_.now() + declaration_timeout, actor)->first);
}

void ActorDirectory::end_job(JobId job) {
  std::vector<ObjectId> actors;
  for (const auto& [actor, record] : records_) {
    if (record.spec.job == job && !record.spec.detached) actors.push_back(actor);
  }
  for (const ObjectId actor : actors)
    end(actor, {ErrorCode::ActorDied, "ended with its program"}, WorkerDisposition::Retire);
}

bool ActorDirectory::keeps(JobId job) {
  const auto found = jobs_.find(job);
  if (found == jobs_.end()) return false;
  if (found->second.detached_actors > 0) return true;
  end_job(job);  // Its detached actors may have spawned others since.
  for (const RequestId id : std::vector{found->second.shared_hosts})
    remove_host(id, WorkerDisposition::Retire);
  jobs_.erase(found);
  return false;
}

void ActorDirectory::persist(Snapshot& snapshot) {
  snapshot(records_, names_, jobs_, hosts_, host_at_, followers_, following_, recent_deaths_, death_order_,
           restarts_due_, unknown_due_, moves_due_, forced_stops_due_, descriptions_, upgrades_, clean_stops_,
           closed_nodes_, dead_actors_, is_ending_, max_shared_, last_named_, last_request_);
}

}  // namespace troupe::detail
