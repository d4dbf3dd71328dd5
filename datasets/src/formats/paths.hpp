#pragma once

// What the names of files say, and files that are compressed.

#include "storage/file_system.hpp"

#include <memory>
#include <string>

namespace troupe::datasets {

/// Whether the file's first bytes are those of gzip or zstd.
[[nodiscard]] bool is_compressed(const std::string& path);
/// The file's content, unpacked if it is compressed.
[[nodiscard]] std::shared_ptr<arrow::io::InputStream> open_unpacked(const std::string& path);
/// The size of that content, found without holding it. Throws LimitExceeded past so many GiB.
std::int64_t unpacked_size(const std::string& path, std::int64_t most_gibibytes);
/// Compresses if the name ends in .gz or .zst.
[[nodiscard]] std::shared_ptr<arrow::io::OutputStream> open_output(const std::string& path);

[[nodiscard]] std::string lower_case(std::string_view text);
/// Without the spaces, tabs and no-break spaces at either end.
[[nodiscard]] std::string_view trimmed(std::string_view text);

}  // namespace troupe::datasets
