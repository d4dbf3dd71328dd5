#pragma once

#include <cstddef>

#include "protocol/monitor_messages.hpp"

namespace troupe::detail {

class Caller;

/// The most calls that one process lists of those that it has made, and again of those in its mailboxes.
inline constexpr std::size_t max_open_calls = 1000;
inline constexpr std::size_t max_awaited_named = 3;

/// Adds the oldest of the unfinished calls that a process has made.
void list_open_calls(Caller& caller, Time now, ProcessState& state);

}  // namespace troupe::detail
