#pragma once

// Every file that a dataset reads or writes is opened here, through Arrow's file-system interface.

#include <arrow/io/interfaces.h>

#include <memory>
#include <string>

namespace troupe::datasets {

/// The absolute path that a path or a file:// URI stands for. Throws InvalidArgument for another scheme.
[[nodiscard]] std::string local_path(const std::string& path);

[[nodiscard]] std::shared_ptr<arrow::io::RandomAccessFile> open_input(const std::string& path);
/// Whether the file's first bytes are those of gzip or zstd.
[[nodiscard]] bool is_compressed(const std::string& path);
/// The file's content, unpacked if it is compressed.
[[nodiscard]] std::shared_ptr<arrow::io::InputStream> open_unpacked(const std::string& path);
/// Compresses if the name ends in .gz or .zst.
[[nodiscard]] std::shared_ptr<arrow::io::OutputStream> open_output(const std::string& path);

[[nodiscard]] std::string lower_case(std::string_view text);
/// Without the spaces, tabs and no-break spaces at either end.
[[nodiscard]] std::string_view trimmed(std::string_view text);

}  // namespace troupe::datasets
