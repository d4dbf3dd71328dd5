// The threads of a ReplicaSet. Each starts its replica's actor, drives it, and replaces it when it dies.

#include "pool/replica_set.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace troupe::train {
namespace {

/// A request that has been on this many dying replicas without getting a token may be what kills them.
constexpr std::size_t most_replica_failures = 10;
/// The pool fails once every replica has failed to load this often in a row.
constexpr std::size_t most_failed_loads = 8;
constexpr std::chrono::milliseconds idle_check_interval{200};

EngineStats with_earlier_totals(EngineStats stats, const EngineStats& earlier) {
  stats.prompt_tokens += earlier.prompt_tokens;
  stats.cached_tokens += earlier.cached_tokens;
  stats.generated_tokens += earlier.generated_tokens;
  stats.preemptions += earlier.preemptions;
  return stats;
}

void end_actor(const Actor<EngineActor>& actor) noexcept {
  try {
    if (actor.valid()) actor.kill();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the cluster is gone, and the actor with it.
  }
}

}  // namespace

detail::ReplicaSet::ReplicaSet(Context context, PoolPlan plan)
    : context_{std::move(context)},
      plan_{std::move(plan)},
      locality_{plan_.options.locality && context_.locality()},
      replicas_(plan_.places.size()) {
  try {
    for (std::size_t index = 0; index < replicas_.size(); ++index)
      replicas_[index].thread = std::thread{&ReplicaSet::supervise_replica, this, index};
  } catch (...) {
    stop();
    throw;
  }
}

detail::ReplicaSet::~ReplicaSet() { stop(); }

void detail::ReplicaSet::stop() noexcept {
  for (Replica& replica : replicas_) {
    Lock lock{mutex_};
    stopping_ = true;
    const Actor<EngineActor> actor = replica.actor;
    replica.wakeup.notify_one();
    lock.unlock();
    end_actor(actor);  // Its thread may be waiting for a call.
  }
  for (Replica& replica : replicas_) {
    if (replica.thread.joinable()) replica.thread.join();
  }
}

void detail::ReplicaSet::notify(const std::string& sentence, bool is_warning) const {
  try {
    if (plan_.options.on_notice) {
      plan_.options.on_notice(sentence);
    } else if (is_warning) {
      context_.warn(sentence);
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the replica matters more than the news.
  }
}

void detail::ReplicaSet::requeue_requests(Replica& replica, const Error& cause) {
  for (const RequestId id : std::set{replica.requests}) {
    if (++unfinished_requests_.at(id).replica_failures < most_replica_failures) {
      queue_.insert(id);
      continue;
    }
    deliver(replica, id,
            {.finish = FinishReason::Failed,
             .error = fmt::format("{} replicas in a row were lost while they had this request; the last: {}",
                                  most_replica_failures, cause.what())});
  }
  replica.requests.clear();
  replica.changes = {};
  replica.earlier = with_earlier_totals({}, replica.status.engine);
  replica.status = {.engine = replica.earlier, .replacements = replica.status.replacements + 1};
  dispatch();
}

void detail::ReplicaSet::note_failed_load(Replica& replica, const Error& cause) {
  ++replica.failed_loads;
  // Before any replica has served, an error in loading the model would only repeat.
  const bool is_permanent = !has_served_ && cause.code() != ErrorCode::ActorDied;
  const bool all_fail = std::ranges::all_of(
      replicas_, [](const Replica& each) { return each.failed_loads >= most_failed_loads; });
  if (!failure_ && (is_permanent || all_fail)) failure_ = cause;
}

void detail::ReplicaSet::supervise_replica(std::size_t index) {
  Replica& replica = replicas_[index];
  while (true) {
    std::optional<Error> cause;
    try {
      load(index);
      serve(replica);
    } catch (const Error& error) {
      cause = error;
    } catch (const std::exception& error) {
      cause = InternalError{error.what()};
    }
    Lock lock{mutex_};
    const Actor<EngineActor> lost = std::exchange(replica.actor, {});
    const bool was_ready = replica.status.ready;
    if (cause && !stopping_) {
      // No new replica would fare better once the cluster, or the trainer that has the weights, is gone.
      const ErrorCode code = cause->code();
      const bool lost_a_block = code == ErrorCode::OwnerDied || code == ErrorCode::ObjectLost;
      if (code == ErrorCode::Disconnected || (lost_a_block && replica.is_updating_weights)) failure_ = cause;
      if (was_ready) {
        requeue_requests(replica, *cause);
      } else {
        note_failed_load(replica, *cause);
      }
    }
    for (const auto& [id, pending] : unfinished_requests_) pending.channel->progressed.notify_one();
    const bool ends = !cause || stopping_ || failure_;
    lock.unlock();
    end_actor(lost);
    if (ends) return;
    notify(fmt::format("Replica {} {}, and is being replaced: {}", index,
                       was_ready ? "was lost" : "did not load", cause->what()),
           true);
    lock.lock();
    const auto pause = std::chrono::milliseconds{50} * (1U << std::min<std::size_t>(replica.failed_loads, 7));
    if (replica.wakeup.wait_for(lock, pause, [this] { return stopping_; })) return;
  }
}

void detail::ReplicaSet::load(std::size_t index) {
  Replica& replica = replicas_[index];
  const auto actor = context_.spawn<EngineActor>(plan_.places[index]);
  Lock lock{mutex_};
  replica.actor = actor;
  if (stopping_) return;
  lock.unlock();
  const std::string device = actor.call<&EngineActor::load>(plan_.engine).get(plan_.options.timeout);
  const EngineStats stats =
      actor.call<&EngineActor::advance>(RequestChanges{}).get(plan_.options.timeout).stats;

  lock.lock();
  replica.status.ready = true;
  replica.status.device_name = device;
  replica.status.engine = with_earlier_totals(stats, replica.earlier);
  replica.prefixes = RecentPrefixes{stats.pages};
  replica.weights_version = 0;
  replica.is_updating_weights = false;
  replica.failed_loads = 0;
  has_served_ = true;
  dispatch();
  lock.unlock();
  notify(fmt::format("Replica {} is ready on {}, with a cache of {} tokens", index, device,
                     stats.pages * page_tokens),
         false);
}

void detail::ReplicaSet::serve(Replica& replica) {
  Lock lock{mutex_};
  const Actor<EngineActor> actor = replica.actor;
  lock.unlock();
  const Future<std::string> death = actor.death();
  const auto has_work = [&] {
    return stopping_ || !replica.requests.empty() || !replica.changes.cancelled.empty() ||
           replica.weights_version != weights_version_;
  };
  while (true) {
    lock.lock();
    const bool called = replica.wakeup.wait_for(lock, idle_check_interval, has_work);
    if (stopping_) return;
    if (!called) {
      lock.unlock();
      if (death.ready()) throw ActorDied{death.get()};
    } else if (std::exchange(replica.weights_version, weights_version_) != weights_version_) {
      const PublishedWeights weights = weights_;
      lock.unlock();
      replica.is_updating_weights = true;
      actor.call<&EngineActor::set_weights>(weights).get(plan_.options.timeout);
      replica.is_updating_weights = false;
    } else {
      const RequestChanges changes = std::exchange(replica.changes, {});
      lock.unlock();
      const EngineReport report = actor.call<&EngineActor::advance>(changes).get(plan_.options.timeout);
      const Lock delivering{mutex_};
      for (const auto& [id, added] : report.progress) deliver(replica, id, added);
      replica.status.engine = with_earlier_totals(report.stats, replica.earlier);
      dispatch();
    }
  }
}

}  // namespace troupe::train
