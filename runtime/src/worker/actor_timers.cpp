#include "worker/actor_timers.hpp"

namespace troupe::detail {

TimerId ActorTimers::add(ObjectId actor, Entry entry) {
  const TimerId id{actor, ++last_serial_};
  schedule_.emplace(entry.due, id);
  clock_.wake_at(entry.due);
  entries_.emplace(id, std::move(entry));
  return id;
}

void ActorTimers::cancel(TimerId id) {
  if (const auto entry = entries_.extract(id)) schedule_.erase({entry.mapped().due, id});
}

void ActorTimers::cancel_all(ObjectId actor) {
  for (auto next = entries_.lower_bound({actor}); next != entries_.end() && next->first.actor == actor;)
    cancel((next++)->first);
}

void ActorTimers::cancel_those_of_start_hook(ObjectId actor) {
  for (auto next = entries_.lower_bound({actor}); next != entries_.end() && next->first.actor == actor;) {
    const auto& [id, entry] = *next++;
    if (entry.is_of_start_hook) cancel(id);
  }
}

const ActorTimers::Entry* ActorTimers::find(TimerId id) const {
  const auto found = entries_.find(id);
  return found == entries_.end() ? nullptr : &found->second;
}

std::optional<TimerId> ActorTimers::take_due() {
  if (schedule_.empty() || !clock_.reached(schedule_.begin()->first)) return std::nullopt;
  return schedule_.extract(schedule_.begin()).value().second;
}

void ActorTimers::on_call_ended(TimerId id) {
  const auto found = entries_.find(id);
  if (found == entries_.end()) return;
  Entry& entry = found->second;
  if (!entry.period) {
    entries_.erase(found);
    return;
  }
  const Duration into_period = (clock_.now() - entry.due) % *entry.period;
  entry.due = after(clock_.now(), *entry.period - into_period);
  schedule_.emplace(entry.due, id);
  clock_.wake_at(entry.due);
}

}  // namespace troupe::detail
