// The part of the ActorDirectory that stops an incarnation cleanly and starts the next: for a drain, an
// upgrade, or the cluster's end.

#include <fmt/core.h>

#include <algorithm>

#include "head/actor_directory.hpp"

namespace troupe::detail {
namespace {

/// A full disk would otherwise restart an actor as fast as it is called.
constexpr std::chrono::milliseconds rollback_pause{100};
/// An attempt to move an actor delays its calls by at most its program's `warn_after`. The next attempt comes
/// after this many such periods.
constexpr int waits_between_tries = 6;

}  // namespace

void ActorDirectory::on(Address /*from*/, const ActorSetUp& message) {
  if (Record* record = find(message.incarnation))
    record->current = {.can_stop = true, .has_work_at_stop = message.has_work_at_stop};
}

void ActorDirectory::stop(Record& record, bool cancels_calls) {
  if (record.state.worker && !std::exchange(record.current.is_stopping, true))
    transport_.send(record.state.worker, StopActor{record.state.incarnation, cancels_calls});
}

void ActorDirectory::on(Address /*from*/, const ActorStopped& message) {
  Record* record = find(message.incarnation);
  if (record == nullptr) return;
  const ObjectId actor = message.incarnation.actor;
  if (is_ending_) {
    record->current = {};
    return;
  }
  clean_stops_[actor] = message;
  for (const Address follower : followers_[actor]) tell_of_clean_stop(follower, actor);

  std::string cause =
      "was moved from node " + troupe::to_string(record->state.worker.node) + ", which is draining";
  if (record->current.is_restart_asked) cause = "was restarted on request";
  if (message.own_cause) cause = "was started again from its stored state: " + *message.own_cause;
  if (upgrades_.contains(actor)) cause = "was upgraded";
  const bool is_new_cause =
      !message.own_cause || !record->state.cause || !record->state.cause->message.ends_with(cause);
  if (is_new_cause && !upgrades_.contains(actor)) log(record->spec, actor, cause);
  leave_host(*record, WorkerDisposition::Retire);
  ++record->free_restarts;
  begin_next_incarnation(*record, cause, clock_.now() + (message.own_cause ? rollback_pause : Duration{}));
  on_time();
}

/// A new follower is told too. It may have followed before, and have the old address on its way.
void ActorDirectory::tell_of_clean_stop(Address follower, ObjectId actor) {
  const auto found = clean_stops_.find(actor);
  if (found == clean_stops_.end()) return;
  const ActorStopped& stop = found->second;
  transport_.send(follower,
                  ActorMoving{stop.incarnation, std::ranges::binary_search(stop.callers, follower)});
}

void ActorDirectory::on(Address /*from*/, const StopRefused& message) {
  Record* record = find(message.incarnation);
  if (record == nullptr) return;
  record->current.is_stopping = false;
  if (is_ending_) record->current.has_work_at_stop = false;
  if (upgrades_.contains(message.incarnation.actor)) {
    end_upgrade(*record, Failure{message.why.code, "the old build goes on, because " + message.why.message});
  } else if (record->current.is_restart_asked) {
    on_restart_refused(*record, message.why);
  } else if (!is_ending_) {
    log(record->spec, message.incarnation.actor, "cannot move yet: " + message.why.message);
  }
  postpone_move(*record);
}

// Draining.

void ActorDirectory::close_node(NodeId node) {
  closed_nodes_.insert(node);
  std::vector<ObjectId> residents;
  for (auto next = hosts_.begin(); next != hosts_.end();) {
    auto& [id, host] = *next++;
    if (host.worker.node != node) continue;
    host.closed = true;
    residents.insert(residents.end(), host.actors.begin(), host.actors.end());
    if (host.actors.empty()) remove_host(id, WorkerDisposition::Retire);
  }
  for (const ObjectId actor : residents) move_if_draining(records_.at(actor));
}

/// The actor serves on until its next worker is ready, however long that takes.
void ActorDirectory::move_if_draining(Record& record) {
  const ActorSpec& spec = record.spec;
  const bool can_move = record.current.can_stop && (record.extras.durable || spec.restarts > 0) &&
                        !spec.demand.node && !spec.demand.group;
  if (!can_move || !closed_nodes_.contains(record.state.worker.node) || record.next_host != RequestId{} ||
      record.current.is_stopping)
    return;
  ActorSpec new_spec = spec;
  new_spec.demand.wait_for_nodes = true;
  record.next_host = host_for(new_spec);
  Host& host = hosts_.at(record.next_host);
  host.actors.insert(record.state.incarnation.actor);
  if (host.worker) stop(record);
}

void ActorDirectory::postpone_move(Record& record) {
  const ObjectId actor = record.state.incarnation.actor;
  vacate(std::exchange(record.next_host, {}), actor, WorkerDisposition::Retire);
  const Duration warn_after = std::min<Duration>(jobs_[record.spec.job].warn_after, std::chrono::minutes{1});
  clock_.wake_at(moves_due_.emplace(clock_.now() + (waits_between_tries * warn_after), actor)->first);
}

// Upgrading.

void ActorDirectory::on(Address from, UpgradeActor message) {
  const auto named = names_.find({message.spec.name_space, message.spec.name});
  Record* record = named != names_.end() ? find(named->second) : nullptr;
  if (record == nullptr && is_name_of_group(message.spec)) {
    transport_.refuse(
        from, message.ticket,
        {ErrorCode::InvalidArgument, "'" + message.spec.name + "' is a group; call `upgrade_group`"});
    return;
  }
  if (record == nullptr || record->spec.type != message.spec.type) {
    transport_.answer(from, message,
                      record == nullptr ? NamedActor{} : NamedActor{named->second, record->spec.type});
    return;
  }
  if (const std::optional<Failure> obstacle = obstacle_to_upgrade(*record, message)) {
    transport_.refuse(from, message.ticket,
                      {obstacle->code, "cannot upgrade '" + record->spec.name + "': " + obstacle->message});
    return;
  }
  ++jobs_.at(message.spec.job).detached_actors;
  upgrades_[named->second] = {from,
                              message.ticket,
                              std::move(message.spec),
                              std::move(message.extras),
                              std::move(message.arguments),
                              message.memory_limit};
  const auto host = hosts_.find(record->host);
  if (host != hosts_.end() && !host->second.worker) {
    leave_host(*record, WorkerDisposition::Retire);
    place(*record);
  } else {
    stop(*record);  // One that is starting is stopped once it serves, or is replaced when it fails.
  }
}

bool ActorDirectory::is_name_of_group(const ActorSpec& spec) const {
  const std::string first_member = spec.name + "/0-of-";
  const auto next = names_.lower_bound({spec.name_space, first_member});
  return next != names_.end() && next->first.first == spec.name_space &&
         next->first.second.starts_with(first_member);
}

std::optional<Failure> ActorDirectory::obstacle_to_upgrade(const Record& record,
                                                           const UpgradeActor& request) const {
  if (!record.spec.detached) return Failure{ErrorCode::InvalidArgument, "it is not detached"};
  if (record.extras.durable && !request.extras.durable)
    return Failure{ErrorCode::InvalidArgument, "it is durable, and `durable` is not set"};
  if (upgrades_.contains(record.state.incarnation.actor))
    return Failure{ErrorCode::AlreadyExists, "another upgrade is under way"};
  if (!jobs_.contains(request.spec.job)) return Failure{ErrorCode::Disconnected, "this program has ended"};
  if (record.state.worker && !record.current.can_stop) return cannot_stop();
  return std::nullopt;
}

Failure ActorDirectory::cannot_stop() {
  return {ErrorCode::Unsupported,
          "it was built with a release of Troupe that cannot stop cleanly; kill it instead"};
}

void ActorDirectory::swap_builds(Record& record, Upgrade& upgrade) {
  std::swap(record.spec, upgrade.spec);
  std::swap(record.extras, upgrade.extras);
  std::swap(*record.arguments, upgrade.arguments);
  std::swap(record.memory_limit, upgrade.memory_limit);
  upgrade.is_tried = !upgrade.is_tried;
}

void ActorDirectory::continue_upgrade(Record& record) {
  const auto upgrade = upgrades_.find(record.state.incarnation.actor);
  if (upgrade == upgrades_.end()) return;
  if (upgrade->second.is_tried) {
    record.free_restarts = record.state.incarnation.number;  // The new build has all its restarts.
    log(record.spec, record.state.incarnation.actor, "was upgraded");
    end_upgrade(record, std::nullopt);
  } else if (record.current.can_stop) {
    stop(record);
  } else {
    end_upgrade(record, cannot_stop());
  }
}

bool ActorDirectory::recover_in_upgrade(Record& record, const Failure& cause, WorkerDisposition disposition,
                                        Time safe_from) {
  const auto upgrade = upgrades_.find(record.state.incarnation.actor);
  if (upgrade == upgrades_.end()) return false;
  leave_host(record, disposition);
  std::string event = cause.message;
  if (upgrade->second.is_tried) {
    swap_builds(record, upgrade->second);
    end_upgrade(record, Failure{cause.code, "the old build goes on, because the new one " + cause.message});
    event = "went back to its old build, because the new one " + cause.message;
  }
  log(record.spec, record.state.incarnation.actor, event);
  ++record.free_restarts;
  begin_next_incarnation(record, event, safe_from);
  return true;
}

void ActorDirectory::end_upgrade(const Record& record, const std::optional<Failure>& failure) {
  const ObjectId actor = record.state.incarnation.actor;
  const auto entry = upgrades_.extract(actor);
  if (!entry) return;
  const Upgrade& upgrade = entry.mapped();
  if (const auto job = jobs_.find(upgrade.spec.job); job != jobs_.end()) --job->second.detached_actors;
  if (failure) {
    transport_.refuse(upgrade.asker, upgrade.ticket,
                      {failure->code, "cannot upgrade '" + record.spec.name + "': " + failure->message});
  } else {
    transport_.answer(upgrade.asker, UpgradeActor{.ticket = upgrade.ticket}, {actor, record.spec.type});
  }
}

// The cluster's end.

void ActorDirectory::stop_all() {
  is_ending_ = true;
  for (auto& [actor, record] : records_) {
    if (record.current.has_work_at_stop) stop(record, true);
  }
}

bool ActorDirectory::is_stopping_all() const {
  return is_ending_ && std::ranges::any_of(records_, [](const auto& entry) {
           return entry.second.current.has_work_at_stop && entry.second.current.is_stopping;
         });
}

}  // namespace troupe::detail
