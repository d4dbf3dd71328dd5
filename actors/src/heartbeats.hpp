#pragma once

#include <chrono>

namespace troupe::detail {

inline constexpr std::chrono::milliseconds heartbeat_interval{500};

/// How long after sending a heartbeat that the head has answered a node's actors may run. See ACTOR-1.
inline constexpr std::chrono::seconds serving_time{3};

/// A node that is silent for this long is dead.
inline constexpr std::chrono::seconds longest_silence{8};

}  // namespace troupe::detail
