#pragma once

#include <troupe/datasets/batch.hpp>
#include <troupe/datasets/options.hpp>

#include <functional>
#include <string>
#include <vector>

namespace troupe::datasets {

/// Where a file's records end, and what its head has shown.
struct Layout {
  char delimiter = '\0';
  char quote = '\0';
  std::vector<std::string> names;    ///< Empty for a column that has none.
  std::uint64_t preamble_bytes = 0;  ///< Of decoded text or of a header, before the first row.
  std::uint64_t title_lines = 0;     ///< Above the header, not blank, and skipped without being asked to.
  std::optional<char> decimal;       ///< If the first rows show which mark the file uses.
  bool json_list = false;            ///< The rows are the objects of one JSON list, whatever its lines.
  std::uint64_t token_bytes = 2;     ///< Of each id in a token file.
  std::optional<std::uint64_t> token_count;  ///< If a token file has a header.

  MSGPACK_DEFINE(delimiter, quote, names, preamble_bytes, title_lines, decimal, json_list, token_bytes,
                 token_count)
};

/// What one task reads of a file: bytes [begin, end), or those row groups.
struct Part {
  static constexpr std::uint64_t to_the_end = UINT64_MAX;

  std::string path;
  Format format = Format::Text;
  std::uint64_t begin = 0;
  std::uint64_t end = to_the_end;
  Layout layout;
  std::string encoding;  ///< If the user has named one. The part is then the whole file.

  MSGPACK_DEFINE(path, format, begin, end, layout, encoding)
};

/// One reading of a part, as each format's reader sees it.
struct Reading {
  const Part& part;
  const ReadOptions& options;
  Schema floor;  ///< No column comes out narrower than this has it.
  /// Takes each batch, and how many bad rows were skipped for it. There is at least one.
  std::function<void(const Batch&, std::uint64_t skipped)> emit;
  std::function<void(const std::string&)> warn;  ///< Comes before the batch that it is about.

  [[nodiscard]] bool wants(const std::string& column) const;
};

void read_parquet(const Reading& reading);
void read_csv(const Reading& reading);
void read_json_lines(const Reading& reading);
void read_token_ids(const Reading& reading);

/// The columns that reading a Parquet file gives, and its parts.
[[nodiscard]] Schema parquet_schema(const std::string& path);
[[nodiscard]] std::vector<Part> parquet_parts(const std::string& path, std::uint64_t block_bytes);

[[nodiscard]] Layout csv_layout(const Part& file, const Dialect& dialect);

}  // namespace troupe::datasets
