// The part of the ActorDirectory that answers for `list_actors`.

#include <algorithm>

#include "head/actor_directory.hpp"
#include "origin.hpp"

namespace troupe::detail {
namespace {

constexpr std::size_t dead_actors_listed = 1000;

}  // namespace

ActorRecord ActorDirectory::listing_of(const Record& record) const {
  using State = ActorInfo::State;
  const ActorState& state = record.state;
  const State not_alive = state.incarnation.number > 0 ? State::Restarting : State::Pending;
  const State not_dead = state.worker ? State::Alive : not_alive;
  ActorRecord listing;
  listing.info = {to_string(state.incarnation.actor),
                  record.spec.type,
                  record.spec.name,
                  record.spec.name_space,
                  state.dead ? State::Dead : not_dead,
                  state.worker.node,
                  record.spec.detached,
                  state.incarnation.number,
                  record.extras.durable,
                  state.cause.value_or(Failure{}).message};
  if (is_job_supervisor(record.spec)) {
    listing.origin.job = record.spec.name;
  } else if (const auto job = jobs_.find(record.spec.job); job != jobs_.end()) {
    listing.origin = job->second.origin;
  }
  listing.held = record.spec.demand.need.to_resources();
  const auto host = hosts_.find(record.host);  // It has a worker while its constructor runs.
  const Address worker =
      host != hosts_.end() && host->second.worker ? host->second.worker : record.last_worker;
  if (worker) listing.process = process_id(worker);
  listing.shares_worker = record.spec.shared_worker;
  return listing;
}

std::vector<ActorRecord> ActorDirectory::live_actors() const {
  std::vector<ActorRecord> actors;
  for (const auto& [id, record] : records_) {
    if (actors.size() == longest_listing) break;
    actors.push_back(listing_of(record));
  }
  std::ranges::sort(actors, {}, [](const ActorRecord& actor) -> const std::string& { return actor.info.id; });
  return actors;
}

void ActorDirectory::list_as_dead(const Record& record) {
  if (is_job_supervisor(record.spec)) return;
  dead_actors_.push_back(listing_of(record));
  if (dead_actors_.size() > dead_actors_listed) dead_actors_.pop_front();
}

void ActorDirectory::on(Address from, const ListActors& message) {
  std::vector<ListedActor> listed;
  for (const ActorRecord& record : live_actors()) {
    const ActorInfo& actor = record.info;
    listed.push_back({actor.id, actor.type, actor.name, actor.name_space, actor.state, actor.node,
                      actor.detached, actor.restarts});
  }
  transport_.answer(from, message, listed);
}

void ActorDirectory::on(Address from, const ListActorDetails& message) {
  std::vector<ActorInfo> listed;
  if (message.dead) {
    std::ranges::transform(dead_actors_, std::back_inserter(listed), &ActorRecord::info);
  } else {
    std::ranges::transform(live_actors(), std::back_inserter(listed), &ActorRecord::info);
  }
  transport_.answer(from, message, listed);
}

void ActorDirectory::on(Address from, const ListActorRecords& message) {
  std::vector<ActorRecord> listed = live_actors();
  if (message.with_dead) listed.insert(listed.end(), dead_actors_.begin(), dead_actors_.end());
  transport_.answer(from, message, listed);
}

}  // namespace troupe::detail
