#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace troupe::testing {

/// Runs `attempt` with little more memory than this process has now, and returns the message of the
/// troupe::Error that it throws. A few seconds of processor time end the process. AddressSanitizer holds on
/// to freed memory, so under it there is no cap on memory.
[[nodiscard]] std::string refusal_of(const std::function<void()>& attempt, std::uint64_t mebibytes = 32);

}  // namespace troupe::testing
