#pragma once

#include "worker/hosted_actors.hpp"

namespace troupe::detail {

/// Adds the load of a worker's actors, and on request the calls that have started or are in their mailboxes.
void list_running_calls(const Executions& started, HostedActors& actors, const InspectProcess& request,
                        Time now, ProcessState& state);

}  // namespace troupe::detail
