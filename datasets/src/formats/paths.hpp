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
/// The file as it lies, ready to be read from `offset` on.
[[nodiscard]] std::shared_ptr<arrow::io::RandomAccessFile> open_from(const std::string& path,
                                                                     std::uint64_t offset);
/// The size of the unpacked content, found without holding it. Throws LimitExceeded past so many GiB.
std::int64_t unpacked_size(const std::string& path, std::int64_t most_gibibytes);
/// For a format that is read from its end. A file that is compressed as a whole is unpacked into memory.
[[nodiscard]] std::shared_ptr<arrow::io::RandomAccessFile> open_seekable(const std::string& path);
/// Compresses what goes into `file` if the path ends in .gz or .zst.
[[nodiscard]] std::shared_ptr<arrow::io::OutputStream> packed_as_named(
    const std::shared_ptr<arrow::io::OutputStream>& file, const std::string& path);

[[nodiscard]] std::string lower_case(std::string_view text);
/// Without the spaces, tabs and no-break spaces at either end.
[[nodiscard]] std::string_view without_padding(std::string_view text);
/// The same, and quick for the many cells that have none.
[[nodiscard]] inline std::string_view trimmed(std::string_view text) {
  const auto is_plain = [](char letter) { return static_cast<signed char>(letter) > ' '; };
  return !text.empty() && is_plain(text.front()) && is_plain(text.back()) ? text : without_padding(text);
}

}  // namespace troupe::datasets
