#pragma once

#include <cstdint>
#include <string>

namespace troupe::detail {

/// A size for people, such as "1.5 GiB".
[[nodiscard]] std::string bytes_text(std::uint64_t bytes);

}  // namespace troupe::detail
