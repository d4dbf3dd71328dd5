#pragma once

// Which files a read takes, and what their paths say.

#include <troupe/datasets/options.hpp>

#include <string>
#include <utility>
#include <vector>

namespace troupe::datasets {

/// The files that `paths` stand for, absolute and sorted. Throws if they cannot be read with `options`. It
/// adds to those what a folder's manifest says of the columns that it is partitioned by.
[[nodiscard]] std::vector<std::string> find_input(const std::vector<std::string>& paths,
                                                  ReadOptions& options);

/// Throws InvalidArgument if neither the options nor the file tell.
[[nodiscard]] Format format_to_read(const std::string& path, const ReadOptions& options);
[[nodiscard]] inline bool is_table_text(Format format) {
  return format == Format::Csv || format == Format::Tsv;
}
[[nodiscard]] inline bool has_schema(Format format) {
  return format == Format::Parquet || format == Format::Arrow;
}
[[nodiscard]] inline bool is_text(Format format) { return !has_schema(format) && format != Format::Tokens; }

/// The names and values of the folders in a path that are called NAME=VALUE.
[[nodiscard]] std::vector<std::pair<std::string, std::optional<std::string>>> path_values(
    const std::string& path);
/// The name of such a folder.
[[nodiscard]] std::string partition_folder(const std::string& column, std::optional<std::string_view> value);

}  // namespace troupe::datasets
