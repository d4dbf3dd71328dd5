#pragma once

#include "execution/plan.hpp"

namespace troupe::datasets::detail {

/// Throws Unschedulable unless a pool's actors can all run at once, beside those of the pools that stream
/// into it and one task. A run would otherwise wait for ever for the actor, or the task, that gets no room.
void require_room_for_pool(const Plan& pool, std::vector<NodeInfo> nodes);

}  // namespace troupe::datasets::detail
