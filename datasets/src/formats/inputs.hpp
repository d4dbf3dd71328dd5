#pragma once

// Which files a read takes, and what their paths say.

#include <troupe/datasets/options.hpp>

#include <string>
#include <utility>
#include <vector>

namespace troupe::datasets {

/// The files that `paths` stand for, absolute and sorted. Throws if they cannot be read with `options`.
[[nodiscard]] std::vector<std::string> find_input(const std::vector<std::string>& paths,
                                                  const ReadOptions& options);

/// Throws InvalidArgument if neither the options nor the file tell.
[[nodiscard]] Format format_to_read(const std::string& path, const ReadOptions& options);
[[nodiscard]] inline bool is_table_text(Format format) {
  return format == Format::Csv || format == Format::Tsv;
}
[[nodiscard]] inline bool is_text(Format format) {
  return format != Format::Parquet && format != Format::Tokens;
}

/// The names and values of the folders in a path that are called NAME=VALUE. A null value is empty.
[[nodiscard]] std::vector<std::pair<std::string, std::string>> path_values(const std::string& path);

}  // namespace troupe::datasets
