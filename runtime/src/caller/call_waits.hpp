#pragma once

#include <optional>

#include "protocol/wait_messages.hpp"

namespace troupe::detail {

class Caller;

/// What one of this process's own futures waits for. Nothing if it has settled, or waits for no call.
std::optional<WaitReport> waits_of_future(Caller& caller, const WaitTarget& subject);

}  // namespace troupe::detail
