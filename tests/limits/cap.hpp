#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

namespace troupe::testing {

/// Runs `attempt` with little more memory than this process has now, and returns the message of the
/// troupe::Error that it throws. A few seconds of processor time end the process. AddressSanitizer holds on
/// to freed memory, so under it there is no cap on memory.
[[nodiscard]] std::string refusal_of(const std::function<void()>& attempt, std::uint64_t mebibytes = 32);

[[nodiscard]] std::string repeated(const std::string& text, std::size_t times);

/// Makes the rest of a file a hole, which takes no room on the disk.
std::filesystem::path stretched(const std::filesystem::path& file, std::uint64_t bytes);

}  // namespace troupe::testing
