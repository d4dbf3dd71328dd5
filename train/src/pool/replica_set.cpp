// The request queue of a ReplicaSet. replica_supervisor.cpp has its threads.

#include "pool/replica_set.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace troupe::train {

void detail::ReplicaSet::throw_if_failed() const {
  if (failure_) failure_->raise();
}

std::size_t detail::ReplicaSet::capacity() const {
  const std::size_t running = replicas_.size() * plan_.engine.bounds.sequences;
  return running + std::min(plan_.options.most_waiting, SIZE_MAX - running);
}

void detail::ReplicaSet::submit(const std::shared_ptr<RequestChannel>& channel, RequestId first_id,
                                std::vector<GenerationRequest> requests) {
  std::vector<PendingRequest> added;
  added.reserve(requests.size());
  for (GenerationRequest& request : requests) {
    plan_.rules.check(request);
    PrefixHashes prefixes = prefix_hashes(request);
    added.push_back({std::move(request), std::move(prefixes), channel, first_id + added.size()});
  }
  const Lock lock{mutex_};
  throw_if_failed();
  if (added.size() > capacity() - unfinished_requests_.size()) {
    throw LimitExceeded{
        fmt::format("the queue is full: {} requests are unfinished, and {} more would pass {}",
                    unfinished_requests_.size(), added.size(), capacity())};
  }
  for (PendingRequest& pending : added) {
    unfinished_requests_.emplace(++last_id_, std::move(pending));
    queue_.insert(last_id_);
    channel->unfinished.insert(last_id_);
  }
  dispatch();
}

void detail::ReplicaSet::dispatch() {
  std::vector<ReplicaView> views(replicas_.size());
  while (!queue_.empty()) {
    const RequestId id = *queue_.begin();
    const PendingRequest& pending = unfinished_requests_.at(id);
    std::ranges::transform(replicas_, views.begin(), [&](const Replica& replica) {
      return ReplicaView{replica.status.ready && replica.requests.size() < plan_.engine.bounds.sequences,
                         replica.requests.size(), replica.prefixes.count_known(pending.prefixes)};
    });
    const std::optional<std::size_t> chosen = choose_replica(views, pending.prefixes.size(), locality_);
    if (!chosen) return;
    Replica& replica = replicas_[*chosen];
    replica.requests.insert(id);
    replica.changes.added[id] = pending.request;
    replica.prefixes.remember(pending.prefixes);
    replica.wakeup.notify_one();
    queue_.erase(id);
  }
}

std::vector<RequestProgress> detail::ReplicaSet::next(RequestChannel& channel,
                                                      std::chrono::milliseconds timeout) {
  Lock lock{mutex_};
  channel.progressed.wait_for(lock, timeout, [&] { return !channel.unread.empty() || failure_; });
  if (channel.unread.empty()) throw_if_failed();
  std::vector<RequestProgress> progress;
  for (auto& [id, added] : std::exchange(channel.unread, {})) progress.push_back({id, std::move(added)});
  return progress;
}

void detail::ReplicaSet::cancel(RequestChannel& channel) {
  const Lock lock{mutex_};
  for (const RequestId id : std::exchange(channel.unfinished, {})) {
    unfinished_requests_.erase(id);
    queue_.erase(id);
    for (Replica& replica : replicas_) {
      if (replica.requests.erase(id) == 0 || replica.changes.added.erase(id) != 0) continue;
      replica.changes.cancelled.push_back(id);
      replica.wakeup.notify_one();
    }
  }
  dispatch();
}

PoolStatus detail::ReplicaSet::status() const {
  const Lock lock{mutex_};
  throw_if_failed();
  PoolStatus status{.queued = queue_.size(), .capacity = capacity()};
  status.replicas.reserve(replicas_.size());
  for (const Replica& replica : replicas_) {
    status.replicas.push_back(replica.status);
    status.replicas.back().requests = replica.requests.size();
  }
  return status;
}

void detail::ReplicaSet::set_weights(PublishedWeights weights) {
  const Lock lock{mutex_};
  if (!unfinished_requests_.empty())
    throw InternalError{"an engine was given new weights in the middle of a request"};
  weights_ = std::move(weights);
  ++weights_version_;
  for (Replica& replica : replicas_) {
    replica.prefixes = RecentPrefixes{replica.status.engine.pages};
    replica.wakeup.notify_one();
  }
}

void detail::ReplicaSet::deliver(Replica& replica, RequestId id, const Completion& added) {
  if (!replica.requests.contains(id)) return;  // It has been cancelled meanwhile.
  PendingRequest& pending = unfinished_requests_.at(id);
  RequestChannel& channel = *pending.channel;
  channel.unread[pending.stream_id].append(added);
  channel.progressed.notify_one();
  for (const GeneratedToken& generated : added.tokens) pending.request.resumed.push_back(generated.token);
  pending.replica_failures = 0;
  if (!added.finish) return;
  channel.unfinished.erase(id);
  replica.requests.erase(id);
  unfinished_requests_.erase(id);
}

}  // namespace troupe::train
