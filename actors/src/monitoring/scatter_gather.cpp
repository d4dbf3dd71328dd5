#include "monitoring/scatter_gather.hpp"

namespace troupe::detail {

void ScatterGather::on(Address from, Reply message) {
  const auto found = rounds_.find(message.ticket);
  if (found == rounds_.end() || found->second.missing.erase(from) == 0) return;
  found->second.replies[from] = std::move(message);
  if (found->second.missing.empty()) finish_due();
}

void ScatterGather::on_gone(Address address) {
  for (auto& [ticket, round] : rounds_) round.missing.erase(address);
  finish_due();
}

void ScatterGather::on_time() { finish_due(); }

void ScatterGather::finish_due() {
  std::vector<Round> due;  // Their callbacks may start new rounds.
  for (auto next = rounds_.begin(); next != rounds_.end();) {
    const auto round = next++;
    if (round->second.missing.empty() || clock_.reached(round->second.deadline))
      due.push_back(std::move(rounds_.extract(round).mapped()));
  }
  for (const Round& round : due) round.done(round.replies);
}

}  // namespace troupe::detail
