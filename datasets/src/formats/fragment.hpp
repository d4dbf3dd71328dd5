#pragma once

#include <troupe/datasets/batch.hpp>
#include <troupe/datasets/options.hpp>

#include "formats/type_notes.hpp"

#include <functional>
#include <string>
#include <vector>

namespace troupe::datasets {

/// Where a file's records end, and what its head has shown.
struct Layout {
  char delimiter = '\0';
  char quote = '\0';
  std::vector<std::string> names;  ///< Empty for a column that has none.
  std::uint64_t preamble_bytes =
      0;                          ///< Of a header, or of text with "\n" at line ends, before the first row.
  std::uint64_t title_lines = 0;  ///< Above the header, not blank, and skipped without being asked to.
  std::optional<char> decimal;    ///< If the first rows show which mark the file uses.
  bool json_list = false;         ///< The rows are the objects of one JSON list, whatever its lines.
  std::uint64_t token_bytes = 2;  ///< Of each id in a token file.
  std::optional<std::uint64_t> token_count;  ///< If a token file has a header.
  bool spaced = false;                       ///< A space follows each delimiter, and is no part of the cell.
  bool beside_other_formats = false;         ///< This is JSON, and not all the files of its read are.

  MSGPACK_DEFINE(delimiter, quote, names, preamble_bytes, title_lines, decimal, json_list, token_bytes,
                 token_count, spaced, beside_other_formats)
};

/// What one task reads of a file: bytes [begin, end), or those row groups or record batches.
struct FileFragment {
  static constexpr std::uint64_t to_the_end = UINT64_MAX;

  std::string path;
  Format format = Format::Text;
  std::uint64_t begin = 0;
  std::uint64_t end = to_the_end;
  Layout layout;
  std::string encoding;              ///< If the user has named one. The fragment is then the whole file.
  std::vector<std::string> filters;  ///< Packed expressions. Rows that fail one may be left unread.

  MSGPACK_DEFINE(path, format, begin, end, layout, encoding, filters)
};

/// One reading of a fragment, as each format's reader sees it.
struct Reading {
  const FileFragment& fragment;
  const ReadOptions& options;
  Schema min_schema;  ///< No column comes out narrower than this has it.
  /// Takes each batch, and how many bad rows were skipped for it. There is at least one.
  std::function<void(const Batch&, std::uint64_t skipped)> emit;
  std::function<void(const std::string&)> warn;  ///< Comes before the batch that it is about.
  std::function<void(const TypeNote&)> note = [](const TypeNote& /*note*/) {};  ///< So does this.

  [[nodiscard]] bool wants(const std::string& column) const;
  [[nodiscard]] Batch wanted_columns(const Batch& batch) const;
};

void read_parquet(const Reading& reading);
void read_arrow(const Reading& reading);
void read_csv(const Reading& reading);
void read_json_lines(const Reading& reading);
void read_token_ids(const Reading& reading);

/// The columns that reading a Parquet file gives, and its fragments.
[[nodiscard]] Schema parquet_schema(const std::string& path);
[[nodiscard]] std::vector<FileFragment> parquet_parts(const std::string& path, std::uint64_t block_bytes);

/// The same for Arrow IPC.
[[nodiscard]] Schema arrow_schema(const std::string& path);
[[nodiscard]] std::vector<FileFragment> arrow_parts(const std::string& path, std::uint64_t block_bytes);
inline constexpr std::string_view arrow_file_mark = "ARROW1";
inline constexpr std::string_view arrow_stream_mark = "\xFF\xFF\xFF\xFF";

[[nodiscard]] Layout csv_layout(const FileFragment& file, const Dialect& dialect);

}  // namespace troupe::datasets
