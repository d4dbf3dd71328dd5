#pragma once

// Every file that a dataset reads or writes is listed, opened and renamed here, through Arrow's file-system
// interface.

#include "listing.hpp"

#include <arrow/io/interfaces.h>

#include <memory>
#include <string>

namespace troupe::datasets {

/// The absolute path that a path or a file:// URI stands for. Throws InvalidArgument for another scheme.
[[nodiscard]] std::string local_path(const std::string& path);

[[nodiscard]] PathKind kind_of_path(const std::string& path);
[[nodiscard]] std::vector<std::string> names_in_folder(const std::string& folder);
/// With any missing folders above it.
void make_folder(const std::string& folder);
/// With all that it holds. What cannot be removed stays.
void remove_folder(const std::string& folder);
void move_path(const std::string& from, const std::string& to);
/// Whether this process can open the file, or sees the folder.
[[nodiscard]] bool is_visible(const std::string& path);

/// Throws InvalidArgument for a pipe or a device, which might never answer.
[[nodiscard]] std::shared_ptr<arrow::io::RandomAccessFile> open_input(const std::string& path);
/// As many as there are, up to `most`.
[[nodiscard]] std::string first_bytes(const std::string& path, std::int64_t most);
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
