// The part of the ActorDirectory that answers for `list_actors`.

#include <algorithm>

#include "head/actor_directory.hpp"

namespace troupe::detail {
namespace {

constexpr std::size_t dead_actors_listed = 1000;

}  // namespace

ActorInfo ActorDirectory::info_of(const Record& record) {
  using State = ActorInfo::State;
  const ActorState& state = record.state;
  const State not_alive = state.incarnation.number > 0 ? State::Restarting : State::Pending;
  const State not_dead = state.worker ? State::Alive : not_alive;
  return {to_string(state.incarnation.actor),
          record.spec.type,
          record.spec.name,
          record.spec.name_space,
          state.dead ? State::Dead : not_dead,
          state.worker.node,
          record.spec.detached,
          state.incarnation.number,
          record.extras.durable,
          state.cause.value_or(Failure{}).message};
}

std::vector<ActorInfo> ActorDirectory::live_actors() const {
  std::vector<ActorInfo> actors;
  for (const auto& [id, record] : records_) {
    if (actors.size() == longest_listing) break;
    actors.push_back(info_of(record));
  }
  std::ranges::sort(actors, {}, &ActorInfo::id);
  return actors;
}

void ActorDirectory::list_as_dead(const Record& record) {
  if (is_job_supervisor(record.spec)) return;
  dead_actors_.push_back(info_of(record));
  if (dead_actors_.size() > dead_actors_listed) dead_actors_.pop_front();
}

void ActorDirectory::on(Address from, const ListActors& message) {
  std::vector<ListedActor> listed;
  for (const ActorInfo& actor : live_actors())
    listed.push_back({actor.id, actor.type, actor.name, actor.name_space, actor.state, actor.node,
                      actor.detached, actor.restarts});
  transport_.answer(from, message, listed);
}

void ActorDirectory::on(Address from, const ListActorDetails& message) {
  transport_.answer(
      from, message,
      message.dead ? std::vector<ActorInfo>{dead_actors_.begin(), dead_actors_.end()} : live_actors());
}

}  // namespace troupe::detail
