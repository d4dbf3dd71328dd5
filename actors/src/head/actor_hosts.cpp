// The part of the ActorDirectory that leases workers for actors, starts the actors in them, and returns the
// leases.

#include <fmt/core.h>

#include <algorithm>

#include "head/actor_directory.hpp"

namespace troupe::detail {
namespace {

constexpr int max_host_starts = 3;

std::string name_of_host(const ActorSpec& spec) {
  if (is_job_supervisor(spec)) return std::string{job_prefix} + spec.name;
  return spec.shared_worker ? "shared actors" : spec.type;
}

}  // namespace

void ActorDirectory::place(Record& record) {
  const ObjectId actor = record.state.incarnation.actor;
  if (const auto upgrade = upgrades_.find(actor); upgrade != upgrades_.end() && !upgrade->second.is_tried) {
    vacate(std::exchange(record.next_host, {}), actor, WorkerDisposition::Retire);
    swap_builds(record, upgrade->second);
  }
  record.host = record.next_host != RequestId{} ? std::exchange(record.next_host, {}) : host_for(record.spec);
  Host& host = hosts_.at(record.host);
  host.actors.insert(actor);
  if (host.worker) construct(record, host.worker);
}

/// ACTOR-1: the head may restart it elsewhere, or give its name to a new actor.
bool ActorDirectory::must_pause(const ActorSpec& spec) const {
  if (grace_ == Duration::zero() || spec.restarts > 0) return true;
  return !spec.name.empty() && !is_job_supervisor(spec);
}

RequestId ActorDirectory::host_for(const ActorSpec& spec) {
  Job& job = jobs_[spec.job];
  if (spec.shared_worker) {
    std::optional<RequestId> emptiest;
    std::size_t count = 0;
    for (const RequestId id : job.shared_hosts) {
      const Host& host = hosts_.at(id);
      if (host.detached != spec.detached || host.pauses != must_pause(spec) || host.closed) continue;
      ++count;
      if (!emptiest || host.actors.size() < hosts_.at(*emptiest).actors.size()) emptiest = id;
    }
    if (emptiest && (count >= max_shared_ || hosts_.at(*emptiest).actors.empty())) return *emptiest;
  }
  const RequestId id = next_id(last_request_);
  Host& host = hosts_[id];
  host.job = spec.job;
  host.shared = spec.shared_worker;
  host.detached = spec.detached;
  host.pauses = must_pause(spec);
  if (spec.shared_worker) job.shared_hosts.push_back(id);
  host.request = {.request = id,
                  .job = spec.job,
                  .what = name_of_host(spec),
                  .demand = spec.demand,
                  .warn_after = job.warn_after,
                  .detached = spec.detached};
  transport_.send(placement_address, host.request);
  return id;
}

void ActorDirectory::construct(const Record& record, Address worker) {
  if (record.memory_limit != 0)
    transport_.send(node_at(worker.node), LimitWorkerMemory{worker, record.memory_limit});
  const ActorSpec& spec = record.spec;
  SetUpActor setup{record.state.incarnation, {spec.name_space, spec.name}, record.extras};
  if (record.state.cause) setup.restart_cause = record.state.cause->message;
  if (spec.detached && !is_job_supervisor(spec)) {
    setup.log = spec.shared_worker ? ActorName{"troupe", "shared-workers"} : setup.name;
    transport_.send(node_at(worker.node), NameWorkerLog{worker, *setup.log});
  } else if (keeps_all_logs_ && !spec.detached && !spec.shared_worker) {
    transport_.send(
        node_at(worker.node),
        NameWorkerLog{worker, {std::string{logs_by_id}, to_string(record.state.incarnation.actor)}});
  }
  if (!spec.name.empty() || spec.restarts > 0 || !record.extras.constructor_schema.empty())
    transport_.send(worker, setup);
  transport_.send(worker, HostActor{record.state.incarnation, record.spec.constructor, *record.arguments,
                                    record.spec.concurrency});
}

void ActorDirectory::on(Address /*from*/, const LeaseGranted& message) {
  const auto found = hosts_.find(message.request);
  if (found == hosts_.end()) {
    transport_.send(placement_address, ReturnLease{message.lease});
    return;
  }
  Host& host = found->second;
  host.lease = message.lease;
  host.worker = message.worker;
  host.closed = closed_nodes_.contains(host.worker.node);
  host_at_[host.worker] = message.request;
  watcher_.watch(host.worker);
  transport_.send(host.worker, PauseWithoutHead{host.pauses});
  for (const ObjectId actor : host.actors) {
    Record& record = records_.at(actor);
    if (record.host == message.request) {
      construct(record, host.worker);
    } else {
      stop(record);  // It is moving here, and starts once its old incarnation has stopped.
    }
  }
}

void ActorDirectory::on(Address /*from*/, const LeaseRefused& message) {
  const auto found = hosts_.find(message.request);
  if (found == hosts_.end()) return;
  if (message.failure.code == ErrorCode::WorkerDied && ++found->second.failed_starts < max_host_starts) {
    transport_.send(placement_address, found->second.request);
    return;
  }
  const Failure cause{message.failure.code, "cannot be placed: " + message.failure.message};
  for (const ObjectId actor : abandon_host(message.request)) {
    if (cause.code == ErrorCode::Unschedulable && !upgrades_.contains(actor)) {
      lose(records_.at(actor), cause, WorkerDisposition::Kill);
    } else {
      on_failed_start(records_.at(actor), cause, WorkerDisposition::Kill);
    }
  }
  on_time();
}

void ActorDirectory::on(Address /*from*/, const StillWaiting& message) {
  const auto found = hosts_.find(message.request);
  if (found != hosts_.end() && !std::exchange(found->second.warned, true)) {
    transport_.send(found->second.job.driver, Log::warning(message.why));
  }
}

void ActorDirectory::leave_host(Record& record, WorkerDisposition disposition) {
  vacate(std::exchange(record.host, {}), record.state.incarnation.actor, disposition);
}

void ActorDirectory::vacate(RequestId id, ObjectId actor, WorkerDisposition disposition) {
  const auto found = hosts_.find(id);
  if (found == hosts_.end()) return;
  Host& host = found->second;
  host.actors.erase(actor);
  const bool gently = host.shared || disposition != WorkerDisposition::Kill;
  if (host.worker && gently) transport_.send(host.worker, DropActor{actor});
  if (!host.shared || (host.closed && host.actors.empty())) remove_host(id, disposition);
}

std::vector<ObjectId> ActorDirectory::abandon_host(RequestId id) {
  const std::unordered_set<ObjectId> actors = std::move(hosts_.at(id).actors);
  remove_host(id, WorkerDisposition::Kill);
  std::vector<ObjectId> residents;
  for (const ObjectId actor : actors) {
    Record& record = records_.at(actor);
    if (record.host == id) {
      residents.push_back(actor);
    } else {
      postpone_move(record);
    }
  }
  return residents;
}

void ActorDirectory::remove_host(RequestId id, WorkerDisposition disposition) {
  const auto entry = hosts_.extract(id);
  if (!entry) return;
  const Host& host = entry.mapped();
  if (const auto job = jobs_.find(host.job); job != jobs_.end()) std::erase(job->second.shared_hosts, id);
  host_at_.erase(host.worker);
  if (host.worker) {
    transport_.send(placement_address, ReturnLease{host.lease, disposition});
  } else {
    transport_.send(placement_address, WithdrawRequest{id});
  }
}

void ActorDirectory::on(Address /*from*/, const WorkerOutOfMemory& message) {
  if (const auto found = host_at_.find(message.worker); found != host_at_.end())
    hosts_.at(found->second).out_of_memory = true;
}

}  // namespace troupe::detail
