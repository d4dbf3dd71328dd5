#include "node/node.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "origin.hpp"

namespace troupe::detail {
namespace {

constexpr std::chrono::seconds time_to_exit{2};

}  // namespace

NodeActor::NodeActor(Transport& transport, Clock& clock, Launcher& launcher, NodeHost& node_host,
                     const JoinNode& self, Welcome welcome)
    : transport_{transport},
      clock_{clock},
      launcher_{launcher},
      host_{node_host},
      welcome_{std::move(welcome)},
      gpus_{self.info.gpus},
      max_idle_{static_cast<std::size_t>(std::ceil(self.info.capacity.cpus))},
      processes_{transport},
      head_{transport, clock, launcher, processes_} {
  transport_.send(head_address, self);
}

void NodeActor::on_frame(const Frame& frame) { dispatch(NodeInbox{}, frame, *this, processes_, head_); }

void NodeActor::on_time() {
  // With each heartbeat, a draining node asks whether its store still has blocks that others need.
  if (head_.send_heartbeat_if_due() && draining_) transport_.send(store_at(own_id()), ListObjects{});
  for (auto& [address, worker] : workers_) {
    if (clock_.reached(worker.kill_at)) {
      worker.kill_at = never;
      launcher_.kill(address);
    }
    if (!worker.ready && clock_.reached(worker.warn_at)) {
      worker.warn_at = never;
      transport_.send(
          worker.job.driver,
          Log::warning(fmt::format("a worker on node {} is slow to start: it is still {}",
                                   troupe::to_string(address.node),
                                   worker.connected ? "in a set-up function" : "short of serve_if_worker")));
    }
  }
}

void NodeActor::on(Address /*from*/, const NodeJoined& /*message*/) {
  head_.on_joined();
  host_.on_joined();
}

void NodeActor::on(Address /*from*/, const DrainNode& /*message*/) {
  draining_ = true;
  max_idle_ = 0;
  for (const Address worker : std::exchange(idle_, {})) retire(worker, *find(worker));
}

/// The store's answer to a draining node, which leaves when no process and no block of its own is left.
void NodeActor::on(Address /*from*/, const Reply& message) {
  if (processes_.empty() && assignments_.empty() &&
      !may_hold_originals(wire::decode<ListObjects::Response>(message.answer)))
    host_.on_drained();
}

void NodeActor::on(Address from, const ListTasks& message) {
  std::vector<TaskInfo> calls;
  for (WorkerSummary& worker : launcher_.workers()) {
    if (!worker.running) continue;
    if (is_job(worker.actor)) worker.running->name = worker.actor;
    calls.push_back(std::move(*worker.running));
  }
  transport_.answer(from, message, calls);
}

NodeActor::Worker* NodeActor::find(Address worker) {
  const auto found = workers_.find(worker);
  return found == workers_.end() ? nullptr : &found->second;
}

void NodeActor::on(Address /*from*/, const JobStarted& message) {
  const Program& program = message.program;
  const bool is_local = message.job.driver.node == own_id() && !program.path.empty();
  Job& job = jobs_[message.job];
  job.settings = message.settings;
  job.from_bundle = !program.bundle.files.empty() && !is_local;
  launcher_.add_job(message.job, program, job.from_bundle);
  transport_.send(bundle_store_at(own_id()), message);
}

void NodeActor::on(Address /*from*/, const BundleReady& message) {
  const auto job = jobs_.find(message.job);
  if (job == jobs_.end()) return;
  if (!message.failure) job->second.bundle_folder = message.folder;
  for (const LeaseId lease : std::exchange(job->second.awaiting_bundle, {})) {
    const auto assignment = assignments_.find(lease);
    if (assignment == assignments_.end()) continue;
    if (message.failure) {
      end_assignment(lease, message.failure);
    } else {
      find_worker_for(assignment->second);
    }
  }
}

void NodeActor::on(Address /*from*/, const JobEnded& message) {
  const auto found = jobs_.find(message.job);
  if (found == jobs_.end()) return;
  Job& job = found->second;
  job.ended = true;
  job.clearing = true;
  job.forget = !message.has_detached_actors;
  for (auto& [address, worker] : workers_) {
    if (worker.job != message.job) continue;
    for (; worker.unprinted > 0; --worker.unprinted) launcher_.output_taken(address);
    if ((worker.detached && !job.forget) || std::exchange(worker.dismissed, true)) continue;
    std::erase(idle_, address);
    worker.reusable = false;
    transport_.send(address, ExitNow{});
    worker.kill_at = clock_.now() + (worker.ready ? time_to_exit : Duration{});
    clock_.wake_at(worker.kill_at);
  }
  clear_if_done(message.job);
}

void NodeActor::clear_if_done(JobId id) {
  const auto found = jobs_.find(id);
  const auto is_leaving = [&](const auto& entry) { return entry.second.job == id && entry.second.dismissed; };
  if (found == jobs_.end() || !found->second.clearing || std::ranges::any_of(workers_, is_leaving)) return;
  found->second.clearing = false;
  transport_.send(head_address, JobCleared{id});
  if (found->second.forget) {
    jobs_.erase(found);
    launcher_.remove_job(id);
    transport_.send(bundle_store_at(own_id()), JobEnded{id});
  }
}

void NodeActor::on(Address /*from*/, AssignWorker message) {
  Assignment& assignment = assignments_[message.lease];
  assignment.asked = std::move(message);
  for (const GpuShare& share : assignment.asked.gpus) {
    transport_.send(device_owner_at(own_id(), share.index), ClaimGpu{assignment.asked.lease, share.amount});
  }
  if (assignment.asked.gpus.empty()) find_worker_for(assignment);
}

void NodeActor::on(Address /*from*/, const GpuGranted& message) {
  const auto found = assignments_.find(message.lease);
  if (found == assignments_.end()) return;
  if (message.failure) {
    end_assignment(message.lease, message.failure);
    return;
  }
  Assignment& assignment = found->second;
  assignment.gpus.push_back(message.uuid);
  std::ranges::sort(assignment.gpus);
  if (assignment.gpus.size() == assignment.asked.gpus.size()) find_worker_for(assignment);
}

void NodeActor::find_worker_for(Assignment& assignment) {
  const AssignWorker& asked = assignment.asked;
  const auto job = jobs_.find(asked.job);
  if (job == jobs_.end() || job->second.forget) {
    end_assignment(asked.lease, Failure{ErrorCode::Disconnected, "its program has ended"});
    return;
  }
  if (job->second.from_bundle && job->second.bundle_folder.empty()) {
    if (job->second.awaiting_bundle.empty())
      transport_.send(bundle_store_at(own_id()), PrepareBundle{asked.job});
    job->second.awaiting_bundle.push_back(asked.lease);
    return;
  }
  const auto idle =
      std::ranges::find_if(idle_, [&](Address worker) { return find(worker)->job == asked.job; });
  if (!asked.own_worker && idle != idle_.end()) {
    assignment.worker = *idle;
    idle_.erase(idle);
    launcher_.set_unleased(assignment.worker, false);
    Worker& worker = *find(assignment.worker);
    worker.lease = asked.lease;
    if (worker.ready) transport_.send(placement_address, WorkerAssigned{asked.lease, assignment.worker});
    return;
  }

  const Address address = {own_id(), Slot{std::exchange(next_slot_, next_slot_ + 2)}};
  try {
    host_.restore_socket_folder();
    launcher_.launch({address, asked.job, asked.actor.empty() ? "worker" : asked.actor, assignment.gpus,
                      job->second.bundle_folder, !asked.actor.empty()});
  } catch (const Error& error) {
    end_assignment(asked.lease, Failure::of(error));
    return;
  }
  assignment.worker = address;
  processes_.add(address);
  workers_[address] = {.job = asked.job,
                       .lease = asked.lease,
                       .gpus = assignment.gpus,
                       .reusable = !asked.own_worker,
                       .detached = asked.detached,
                       .warn_at = after(clock_.now(), job->second.settings.warn_after)};
}

void NodeActor::end_assignment(LeaseId lease, std::optional<Failure> failure) {
  const auto entry = assignments_.extract(lease);
  if (!entry) return;
  const Assignment& assignment = entry.mapped();
  for (const GpuShare& share : assignment.asked.gpus) {
    transport_.send(device_owner_at(own_id(), share.index), ReturnGpu{lease});
  }
  if (Worker* worker = find(assignment.worker)) worker->lease = {};
  if (!assignment.returned || !assignment.asked.gpus.empty()) {
    transport_.send(placement_address, LeaseEnded{lease, std::move(failure)});
  }
}

void NodeActor::on(Address /*from*/, const EndLease& message) {
  const auto found = assignments_.find(message.lease);
  if (found == assignments_.end()) return;
  found->second.returned = true;
  const Address address = found->second.worker;
  Worker* worker = find(address);
  if (worker == nullptr || worker->gpus.empty()) end_assignment(message.lease);
  if (worker == nullptr) return;

  if (message.disposition == WorkerDisposition::Kill) {
    launcher_.kill(address);
  } else if (message.disposition == WorkerDisposition::Retire || !worker->reusable || worker->exit) {
    retire(address, *worker);
  } else {
    idle_.push_back(address);
    launcher_.set_unleased(address, true);
    if (idle_.size() <= max_idle_) return;
    const Address oldest = idle_.front();
    idle_.erase(idle_.begin());
    retire(oldest, *find(oldest));
  }
}

void NodeActor::retire(Address address, Worker& worker) {
  worker.reusable = false;
  launcher_.set_unleased(address, false);  // If it stays, that is because others need it.
  if (worker.ready) {
    transport_.send(address, Retire{});
  } else {
    launcher_.kill(address);
  }
}

void NodeActor::on(Address from, const Lingering& /*message*/) {
  if (const Worker* worker = find(from)) end_assignment(worker->lease);
}

void NodeActor::on(Address /*from*/, const ProcessConnected& message) {
  Welcome welcome = welcome_;
  welcome.self = message.process;
  welcome.job = {message.process};
  if (Worker* worker = find(message.process)) {
    worker->connected = true;
    welcome.job = worker->job;
    welcome.gpus = worker->gpus;
    if (const auto job = jobs_.find(worker->job); job != jobs_.end()) welcome.settings = job->second.settings;
  }
  processes_.add(message.process);
  try {
    host_.restore_socket_folder();
    transport_.send(message.process, welcome);
    if (message.process.is_driver()) head_.warn_if_head_is_silent(message.process);
  } catch (const Error& error) {
    transport_.send(message.process, Refused{error.what()});
  }
}

void NodeActor::on(Address from, const WorkerReady& message) {
  Worker* worker = find(from);
  if (worker == nullptr) return;
  if (message.failure) {
    std::erase(idle_, from);
    end_assignment(worker->lease, message.failure);
    return;
  }
  worker->ready = true;
  if (worker->lease != LeaseId{}) transport_.send(placement_address, WorkerAssigned{worker->lease, from});
}

void NodeActor::on(Address /*from*/, const ProcessDisconnected& message) {
  Worker* worker = find(message.process);
  if (worker == nullptr) {
    processes_.announce_death({.gone = {.process = message.process, .report = "its program exited"}});
    return;
  }
  worker->connected = false;
  worker->reusable = false;
  std::erase(idle_, message.process);
  worker->kill_at = std::min(worker->kill_at, clock_.now() + time_to_exit);
  clock_.wake_at(worker->kill_at);
  remove_if_gone(message.process);
}

void NodeActor::on(Address /*from*/, const LimitWorkerMemory& message) {
  const Worker* worker = find(message.worker);
  if (worker == nullptr || launcher_.limit_memory(message.worker, message.bytes) || message.bytes == 0)
    return;
  const auto job = jobs_.find(worker->job);
  if (job == jobs_.end() || std::exchange(job->second.warned_of_memory_limit, true)) return;
  transport_.send(worker->job.driver,
                  Log::warning("`memory_limit` is not enforced, because `worker_threads` share one process"));
}

void NodeActor::on(Address /*from*/, const WorkerOutOfMemory& message) {
  if (Worker* worker = find(message.worker)) worker->out_of_memory = message;
}

void NodeActor::on(Address /*from*/, WorkerExited message) {
  const Address address = message.gone.process;
  std::erase(idle_, address);
  if (Worker* worker = find(address)) worker->exit = std::move(message.gone);
  remove_if_gone(address);
}

/// Waits for the connection to close too, so that the worker's last messages precede the report.
void NodeActor::remove_if_gone(Address address) {
  const Worker* found = find(address);
  if (found == nullptr || !found->exit || found->connected) return;
  const Worker worker = std::move(workers_.extract(address).mapped());
  std::optional<Failure> failure;
  if (!worker.ready)
    failure = {ErrorCode::WorkerDied, "a worker ended as it started: " + worker.exit->report};
  processes_.announce_death({*worker.exit, worker.out_of_memory});
  end_assignment(worker.lease, std::move(failure));
  clear_if_done(worker.job);
}

void NodeActor::on(Address /*from*/, const Log& message) {
  Worker* worker = find(message.worker);
  if (worker == nullptr) return;
  const auto job = jobs_.find(worker->job);
  // One receiver sets the pace. The driver of a job that has ended may be gone, and never answer.
  const bool has_driver = job != jobs_.end() && !job->second.ended;
  const Log without_receipt{.records = message.records};
  transport_.send(worker->job.driver, has_driver ? message : without_receipt);
  if (worker->log)
    transport_.send(actor_logs_address, AppendActorLog{{},
                                                       *worker->log,
                                                       has_driver ? without_receipt : message,
                                                       !has_driver && worker->job.driver != first_driver});
  if (has_driver || worker->log) {
    ++worker->unprinted;
  } else {
    launcher_.output_taken(message.worker);
  }
}

void NodeActor::on(Address /*from*/, const NameWorkerLog& message) {
  if (Worker* worker = find(message.worker)) worker->log = message.log;
}

void NodeActor::on(Address from, const FindGpu& message) {
  transport_.answer(from, message,
                    static_cast<std::uint32_t>(std::ranges::find(gpus_, message.uuid) - gpus_.begin()));
}

void NodeActor::on(Address /*from*/, const ClusterLog& message) { launcher_.log(message.text); }

void NodeActor::on(Address /*from*/, const LogPrinted& message) {
  Worker* worker = find(message.worker);
  if (worker == nullptr || worker->unprinted == 0) return;
  --worker->unprinted;
  launcher_.output_taken(message.worker);
}

}  // namespace troupe::detail
