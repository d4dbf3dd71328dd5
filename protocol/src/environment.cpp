#include "protocol/environment.hpp"

#include <algorithm>

namespace troupe::detail {

std::vector<ProcessGone> Watcher::deaths_in(const Frame& frame) {
  std::vector<ProcessGone> deaths;
  if (frame.kind == kind_of<ProcessGone>) {
    deaths.push_back(wire::decode<ProcessGone>(frame.body));
  } else if (frame.kind == kind_of<NodeGone>) {
    const auto gone = wire::decode<NodeGone>(frame.body);
    for (const Address process : watched_) {
      if (process.node != gone.node) continue;
      deaths.push_back({.process = process,
                        .report = "node " + troupe::to_string(gone.node) + " was lost: " + gone.why,
                        .with_node = true});
    }
    std::ranges::sort(deaths, {}, &ProcessGone::process);
  }
  for (const ProcessGone& death : deaths) {
    watched_.erase(death.process);
    last_ = {};
  }
  return deaths;
}

}  // namespace troupe::detail
