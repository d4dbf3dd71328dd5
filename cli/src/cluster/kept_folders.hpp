#pragma once

#include "files.hpp"

#include <cstdint>
#include <string>

namespace troupe::cli {

/// Marks the temporary folder of a job that has ended as one of `cluster`'s. Then removes the oldest such
/// folders beside it, until `most` are left. Folders without that mark are never touched.
void limit_kept_folders(const Path& scratch, const std::string& cluster, std::uint64_t most);

}  // namespace troupe::cli
