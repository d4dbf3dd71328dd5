#pragma once

// Finds deadlocks in what processes have reported, as pure functions.

#include <map>
#include <set>
#include <string>
#include <vector>

#include "protocol/wait_messages.hpp"

namespace troupe::detail {

/// A target with no report is taken to end by itself.
using WaitGraph = std::map<WaitTarget, WaitReport>;

/// The subjects that can never end.
std::set<WaitTarget> stuck_in(const WaitGraph& graph);

/// Follows the first stuck target of each subject. Empty unless that leads back to `start`, which is then
/// first.
std::vector<const WaitReport*> cycle_through(const WaitTarget& start, const WaitGraph& graph,
                                             const std::set<WaitTarget>& stuck);

std::string describe_cycle(const std::vector<const WaitReport*>& cycle);

}  // namespace troupe::detail
