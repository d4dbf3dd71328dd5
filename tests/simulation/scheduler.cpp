#include "simulation/scheduler.hpp"

#include <algorithm>
#include <utility>

namespace troupe::detail::simulation {

void Scheduler::at(Time time, Party& party, Event event) {
  events_.emplace(std::max(time, now_), std::pair{&party, std::move(event)});
}

void Scheduler::send(Lane& lane, Party& party, Event event) {
  Duration longest = 200us;
  if (one_in(slow_one_in_)) longest = one_in(20) ? 400ms : 20ms;
  lane.last_arrival = std::max(lane.last_arrival, now_ + up_to(longest));
  at(lane.last_arrival, party, std::move(event));
}

void Scheduler::freeze(Party& party, Duration span) {
  party.frozen_until = std::max(party.frozen_until, now_ + span);
  at(party.frozen_until, party, [] {});
}

bool Scheduler::step() {
  if (events_.empty()) return false;
  auto next = events_.extract(events_.begin());
  now_ = next.key();
  Party& party = *next.mapped().first;
  if (party.alive) party.backlog.push_back(std::move(next.mapped().second));
  while (party.alive && !party.backlog.empty() && !party.is_paused(now_)) {
    const Event event = std::move(party.backlog.front());
    party.backlog.pop_front();
    event();
  }
  return true;
}

void Wire::write(std::size_t side, std::string_view bytes) {
  End& far = ends.at(1 - side);
  scheduler_.send(far.inward, *far.party, [this, &far, bytes = std::string{bytes}] {
    if (!severed_ && !far.closed) far.on_data(bytes);
  });
}

Event Wire::closing_of(End& end) {
  return [&end] {
    if (!std::exchange(end.closed, true)) end.on_closed();
  };
}

void Wire::close(std::size_t side) {
  if (std::exchange(ends.at(side).closed, true) || severed_) return;
  End& far = ends.at(1 - side);
  scheduler_.send(far.inward, *far.party, closing_of(far));
}

void Wire::stall(Duration span) {
  for (End& end : ends) end.inward.last_arrival = std::max(end.inward.last_arrival, scheduler_.now() + span);
}

void Wire::sever(Duration span) {
  severed_ = true;
  for (End& end : ends) {
    scheduler_.at(std::max(end.inward.last_arrival, scheduler_.now() + scheduler_.up_to(span)), *end.party,
                  closing_of(end));
  }
}

}  // namespace troupe::detail::simulation
