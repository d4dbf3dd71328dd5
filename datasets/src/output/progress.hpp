#pragma once

// How far a write has come, in a file from which a later run can go on.

#include "formats/manifest.hpp"

#include <cstdint>
#include <string>
#include <vector>

namespace troupe::datasets::detail {

struct WriteProgress {
  std::string input;  ///< A fingerprint of the files that are read.
  std::string plan;   ///< And one of what is done to them.
  std::string tag;    ///< Tells this attempt's files from those of any other.
  std::uint64_t next_task = 0;
  std::uint64_t next_block = 0;
  std::uint64_t rows = 0;
  std::uint64_t files = 0;
  std::string schema;               ///< Packed, as the next are.
  std::vector<std::string> floors;  ///< The minimum schema of each of the plan's reads.
};

void save_progress(const std::string& path, WriteProgress progress);
[[nodiscard]] WriteProgress load_progress(const std::string& path);

/// Notes a finished write's rows and fingerprints in an extended attribute of its file or folder, where the
/// file system has those. It lets a resumed write know its own output.
void attach_receipt(const std::string& path, const WriteProgress& progress);
/// Nothing if there is none, or if the output has been changed since.
[[nodiscard]] std::optional<Manifest> receipt_on(const std::string& path);

}  // namespace troupe::datasets::detail
