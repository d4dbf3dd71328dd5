#include "head/head.hpp"

#include <algorithm>

#include "head/snapshot.hpp"
#include "heartbeats.hpp"
#include "origin.hpp"

namespace troupe::detail {
namespace {

/// Allows for clocks that run at slightly different speeds.
constexpr std::chrono::milliseconds restart_margin{250};
constexpr double max_shared_workers = 64;

/// Jobs of restored actors have no driver, and are named by slots that no process reaches.
constexpr std::uint32_t first_restored_job = 1U << 31U;
constexpr std::chrono::seconds restored_warn_after{10};
constexpr std::chrono::milliseconds archive_retry_interval{250};

}  // namespace

template <class ItsInbox, class Message>
void HeadActor::tell_nodes(TypedAddress<ItsInbox> (*actor_at)(NodeId), const Message& message) {
  for (const auto& [node, record] : nodes_) {
    if (!record.death) transport_.send(actor_at(node), message);
  }
}

HeadActor::HeadActor(Transport& transport, Clock& clock, ActorArchive* archive, Duration grace)
    : transport_{transport},
      clock_{clock},
      watcher_{transport},
      actors_{transport,
              clock,
              watcher_,
              {std::bind_front(&HeadActor::archive, this), std::bind_front(&HeadActor::unarchive, this)},
              grace},
      archive_{archive},
      grace_{grace} {
  if (archive != nullptr) actors_.keep_all_logs();
}

void HeadActor::restore_actors() {
  if (archive_ == nullptr) return;
  std::uint32_t slot = first_restored_job;
  for (ArchivedActor& actor : archive_->load()) {
    const JobId id{{head_node, Slot{slot++}}};
    actor.spec.job = id;
    jobs_[id] = {
        .started = {id, std::move(actor.program), {std::move(actor.settings), false, restored_warn_after}},
        .ended = true};
    actors_.add_job(id, restored_warn_after, origin_of(jobs_[id].started.program));
    // ACTOR-1: its last incarnation may be on a node that has not yet noticed the head's death.
    actors_.restore(std::move(actor), clock_.now() + serving_time + restart_margin);
  }
}

void HeadActor::archive(const ActorSpec& spec, const std::vector<SentArgument>& arguments,
                        std::uint64_t memory_limit, const ActorExtras& extras) {
  if (archive_ == nullptr || is_job_supervisor(spec)) return;
  try {
    const JobStarted& job = jobs_.at(spec.job).started;
    ArchivedActor actor{spec, {}, job.program, job.settings.settings, memory_limit, extras};
    for (const SentArgument& argument : arguments) {
      if (argument.value.block || !argument.value.references.empty()) {
        throw Unsupported{"a constructor argument is over 64 KiB, or holds a future or a handle"};
      }
      actor.arguments.push_back(argument.value.bytes);
    }
    if (spec.demand.node.value_or(head_node) != head_node)
      throw Unsupported{"it is tied to a node id; use a label"};
    change_archive({std::move(actor)});
  } catch (const Error& error) {
    transport_.send(spec.job.driver,
                    Log::warning("the detached actor '" + spec.name +
                                 "' will not survive a restart of the cluster: " + error.what()));
  }
}

void HeadActor::unarchive(const ActorSpec& spec) {
  if (archive_ != nullptr && !is_job_supervisor(spec))
    change_archive({.actor = {.spec = spec}, .ended = true});
}

void HeadActor::change_archive(ArchiveChange change) {
  const ActorSpec& spec = change.actor.spec;
  std::erase_if(unwritten_, [&](const ArchiveChange& earlier) {
    return earlier.actor.spec.name == spec.name && earlier.actor.spec.name_space == spec.name_space;
  });
  try {
    write_to_archive(change);
  } catch (const Error& error) {
    const std::string risk = change.ended ? "the actor '" + spec.name + "' may come back"
                                          : "the detached actor '" + spec.name + "' will not survive";
    transport_.send(
        spec.job.driver,
        Log::warning(
            risk + " if the cluster restarts before the head can write to its disk again: " + error.what()));
    unwritten_.push_back(std::move(change));
    next_archive_retry_ = std::min(next_archive_retry_, clock_.now() + archive_retry_interval);
    clock_.wake_at(next_archive_retry_);
  }
}

void HeadActor::write_to_archive(const ArchiveChange& change) {
  if (change.ended) {
    archive_->erase(change.actor.spec.name_space, change.actor.spec.name);
  } else {
    archive_->save(change.actor);
  }
}

void HeadActor::retry_archive() {
  next_archive_retry_ = never;
  try {
    for (; !unwritten_.empty(); unwritten_.pop_back()) write_to_archive(unwritten_.back());
  } catch (const Error&) {
    // One that is too large for the room must not hold up the others.
    std::ranges::rotate(unwritten_, unwritten_.end() - 1);
    next_archive_retry_ = clock_.now() + archive_retry_interval;
    clock_.wake_at(next_archive_retry_);
  }
}

bool HeadActor::is_alive(NodeId node) const {
  const auto found = nodes_.find(node);
  return found != nodes_.end() && !found->second.death;
}

void HeadActor::on_frame(const Frame& frame) {
  dispatch(HeadInbox{}, frame, *this, actors_);
  for (const ProcessGone& gone : watcher_.deaths_in(frame)) {
    end_job({gone.process});
    actors_.on_death(gone, gone.with_node
                               ? nodes_.at(gone.process.node).last_heard + serving_time + restart_margin
                               : clock_.now());
  }
  remove_ended_jobs();
}

void HeadActor::restart_liveness_timers() {
  for (auto& [node, record] : nodes_) {
    if (record.death) continue;
    record.last_heard = clock_.now();
    for (auto& [other, since] : record.unreachable_reports) since = clock_.now();
  }
  actors_.restart_liveness_timers();
}

/// All messages come through node 1. If that is silent too, then it or the head was stopped, as on a laptop
/// that slept.
void HeadActor::restart_timers_if_cut_off() {
  const auto own = nodes_.find(head_node);
  if (own != nodes_.end() && clock_.now() - own->second.last_heard > serving_time) restart_liveness_timers();
}

void HeadActor::on_time() {
  restart_timers_if_cut_off();
  actors_.on_time();
  if (next_archive_retry_ != never && clock_.reached(next_archive_retry_)) retry_archive();
  const Time now = clock_.now();
  for (auto& [node, record] : nodes_) {
    if (record.death || node == head_node) continue;
    // A visitor's report alone never makes a node dead. If the head still hears from that node, the fault is
    // the visitor's.
    const auto mistaken = std::ranges::find_if(record.unreachable_reports, [&](const auto& report) {
      return is_alive(report.first) && nodes_.at(report.first).last_heard > report.second + serving_time;
    });
    if (mistaken != record.unreachable_reports.end()) {
      declare_dead(node, "it cannot reach node " + troupe::to_string(mistaken->first));
      continue;
    }
    if (now - record.last_heard > longest_silence) {
      declare_dead(node, "it sent no heartbeat for " + std::to_string(longest_silence.count()) + " s");
    }
    clock_.wake_at(now + heartbeat_interval);
  }
}

/// Node 1 joins first, because only its silence tells the head that it has been cut off itself.
void HeadActor::on(Address /*from*/, const JoinNode& message) {
  if (message.info.id != head_node && !nodes_.contains(head_node)) {
    early_joins_.push_back(message);
    return;
  }
  admit(message);
  for (const JoinNode& early : std::exchange(early_joins_, {})) admit(early);
}

void HeadActor::admit(const JoinNode& message) {
  const NodeId node = message.info.id;
  if (nodes_.contains(node)) return;
  transport_.send(router_at(node), HeadGrace{grace_});
  transport_.send(node_at(node), HeadGrace{grace_});
  for (const auto& [other, record] : nodes_) {
    if (record.death) {
      transport_.send(router_at(node), *record.death);
    } else {
      transport_.send(router_at(node), NodeReachable{other, record.endpoint});
    }
  }
  tell_nodes(router_at, NodeReachable{node, message.endpoint});
  nodes_[node] = {message.endpoint, message.info.capacity.cpus, clock_.now(), message.visitor,
                  message.visitor};
  for (const auto& [id, job] : jobs_) {
    transport_.send(node_at(node), job.started);
    if (job.ended) transport_.send(node_at(node), JobEnded{id, true});
  }
  transport_.send(placement_address, message);
  count_cpus();
  clock_.wake_at(clock_.now());
}

void HeadActor::count_cpus() {
  double cpus = 0;
  for (const auto& [node, record] : nodes_) cpus += record.death ? 0 : record.cpus;
  actors_.set_shared_workers(static_cast<std::size_t>(std::clamp(cpus, 1.0, max_shared_workers)));
}

void HeadActor::on(Address from, const Heartbeat& message) {
  if (!is_alive(from.node)) return;
  restart_timers_if_cut_off();
  nodes_.at(from.node).last_heard = clock_.now();
  transport_.send(node_at(from.node), message);
}

void HeadActor::on(Address from, const NodeUnreachable& message) {
  // Messages between the two may have been lost, and no sender is prepared for that while both live.
  if (!is_alive(from.node) || !is_alive(message.node) || message.node == head_node) return;
  if (NodeRecord& reporter = nodes_.at(from.node); reporter.visitor) {
    reporter.unreachable_reports.try_emplace(message.node, clock_.now());
  } else {
    declare_dead(message.node, "its connection to node " + troupe::to_string(from.node) +
                                   " closed, and could not be made again");
  }
}

void HeadActor::on(Address from, const DrainNode& message) {
  const std::string name = "node " + troupe::to_string(message.node);
  if (!is_alive(message.node)) {
    transport_.refuse(from, message.ticket, {ErrorCode::NotFound, "there is no live " + name});
  } else if (message.node == head_node) {
    transport_.refuse(from, message.ticket,
                      {ErrorCode::InvalidArgument, name + " is the head's, and cannot be drained"});
  } else {
    if (!std::exchange(nodes_.at(message.node).may_leave, true)) transport_.send(placement_address, message);
    actors_.close_node(message.node);
    transport_.answer(from, message, {});
  }
}

void HeadActor::declare_dead(NodeId node, std::string why) {
  const NodeGone& death = nodes_.at(node).death.emplace(NodeGone{node, std::move(why)});
  tell_nodes(router_at, death);
  count_cpus();
  for (auto& [id, job] : jobs_) {
    job.uncleared.erase(node);
    if (!job.ended && !nodes_.at(node).may_leave)
      transport_.send(id.driver, Log::warning("node " + troupe::to_string(node) + " was lost: " + death.why));
  }
}

void HeadActor::on(Address from, StartJob message) {
  const JobId id{from};
  actors_.add_job(id, message.settings.warn_after, origin_of(message.program));
  watcher_.watch(from);
  const Job& job = jobs_[id] = {.started = {id, std::move(message.program), std::move(message.settings)}};
  tell_nodes(node_at, job.started);
  transport_.answer(from, message, {});
}

void HeadActor::on(Address from, const EndJob& message) {
  if (const auto found = jobs_.find({from}); found != jobs_.end()) found->second.end_request = message;
  end_job({from});
  if (last_job_ == JobId{from}) actors_.stop_all();
  retry_archive();  // It may be the program that runs the head, which then ends without notice.
}

void HeadActor::on(Address from, const ClusterEnding& /*message*/) { last_job_ = {from}; }

void HeadActor::end_job(JobId id) {
  const auto found = jobs_.find(id);
  if (found == jobs_.end() || std::exchange(found->second.ended, true)) return;
  actors_.end_job(id);
  for (const auto& [node, record] : nodes_) {
    if (!record.death) found->second.uncleared.insert(node);
  }
  tell_nodes(node_at, JobEnded{id, actors_.keeps(id)});
}

void HeadActor::on(Address from, const JobCleared& message) {
  if (const auto found = jobs_.find(message.job); found != jobs_.end())
    found->second.uncleared.erase(from.node);
}

void HeadActor::remove_ended_jobs() {
  for (auto next = jobs_.begin(); next != jobs_.end();) {
    auto& [id, job] = *next++;
    if (!job.ended || !job.uncleared.empty() || (last_job_ == id && actors_.is_stopping_all())) continue;
    if (const auto end_request = std::exchange(job.end_request, std::nullopt))
      transport_.answer(id.driver, *end_request, {});
    if (actors_.keeps(id)) continue;
    tell_nodes(node_at, JobEnded{id, false});
    jobs_.erase(JobId{id});
  }
}

void HeadActor::persist(Snapshot& snapshot) {
  snapshot(watcher_, actors_, unwritten_, next_archive_retry_, nodes_, early_joins_, jobs_, last_job_);
}

}  // namespace troupe::detail
