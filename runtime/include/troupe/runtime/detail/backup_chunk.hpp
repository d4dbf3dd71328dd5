#pragma once

#include <cstdint>
#include <string>

namespace troupe::detail {

/// A part of a backup of durable state.
struct BackupChunk {
  std::uint64_t backup = 0;
  std::uint64_t size = 0;  ///< Of the whole.
  std::string bytes;
};

}  // namespace troupe::detail
