#pragma once

#include <troupe/runtime/array.hpp>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::datasets {

enum class Format : std::uint8_t {
  Parquet,
  Csv,
  Tsv,
  JsonLines,  ///< An object on each line. A file that is one JSON list of objects is read too.
  Text,       ///< A row for each line, in a column `text`.
  Tokens,     ///< A row for each little-endian token id, in a column `token`.
  Arrow,      ///< Arrow IPC, as a file or as a stream. Feather is the same.
};

enum class TokenType : std::uint8_t { Uint16, Uint32 };

enum class DateOrder : std::uint8_t { DayFirst, MonthFirst };

enum class Statistic : std::uint8_t {
  Count,
  Sum,
  Mean,
  Min,
  Max,
  CountDistinct,
  Median,
  Variance,  ///< Of a sample, so divided by n - 1, as in SQL.
  StdDev,    ///< The root of that.
};

enum class JoinKind : std::uint8_t {
  Inner,  ///< Each pair of rows whose keys are equal.
  Left,   ///< Those, and the left rows that have no match.
  Full,   ///< Those, and the right rows that have none.
  Semi,   ///< The left rows that have a match, once each.
  Anti,   ///< The left rows that have none.
};

}  // namespace troupe::datasets

MSGPACK_ADD_ENUM(troupe::datasets::Format)
MSGPACK_ADD_ENUM(troupe::datasets::TokenType)
MSGPACK_ADD_ENUM(troupe::datasets::DateOrder)
MSGPACK_ADD_ENUM(troupe::datasets::Statistic)
MSGPACK_ADD_ENUM(troupe::datasets::JoinKind)

namespace troupe::datasets {

/// The format that a name such as "parquet", "CSV" or "jsonl" stands for.
[[nodiscard]] std::optional<Format> format_named(std::string_view name);
/// The format that a file's extension stands for, behind any .gz or .zst.
[[nodiscard]] std::optional<Format> format_of(std::string_view path);

/// How a CSV or TSV file is written. Whatever is left out is worked out from each file.
struct Dialect {
  std::optional<char> delimiter;
  std::optional<char> quote;    ///< '"' by default; '\0' if nothing is quoted.
  std::optional<char> decimal;  ///< '.' or ','. The other one may then group thousands.
  std::optional<DateOrder> date_order;
  std::optional<std::uint64_t> skip_lines;  ///< Lines above the header.
  std::vector<std::string> names;           ///< For a file that has no header.
  std::vector<std::string> nulls;           ///< Cells that stand for no value, such as "NA", in any format.
  bool keep_spaces = false;  ///< Keep the space after each delimiter, even if the header has them too.

  bool operator==(const Dialect&) const = default;
  MSGPACK_DEFINE(delimiter, quote, decimal, date_order, skip_lines, names, nulls, keep_spaces)
};

struct ReadOptions {
  std::optional<Format> format;      ///< By default, as each file's extension says.
  std::vector<std::string> columns;  ///< Only these, in this order.
  /// Columns whose type is not inferred: string, bool, int8 to int64, uint8 to uint64, float32, float64,
  /// decimal(18,2) or the like, date, time, timestamp, timestamptz for times that have a zone, binary or
  /// json.
  std::map<std::string, std::string> types;
  Dialect dialect;
  bool as_text = false;           ///< Infer nothing: every column not in `types` is a string.
  bool skip_bad_rows = false;     ///< Count ragged rows and broken JSON lines in the stats, rather than fail.
  bool keep_blank_lines = false;  ///< In text files.
  std::uint64_t block_bytes = std::uint64_t{8} << 20U;  ///< About how much input makes one block.
  std::string encoding;                 ///< Of text files, as iconv names it. By default it is worked out.
  bool path_columns = false;            ///< A folder such as year=2025 gives the rows below it a text column.
  std::optional<TokenType> token_type;  ///< Of token files that have no header. By default, Uint16.
  /// For a folder, the types of the columns that the folders below it give their rows. `read` adds those that
  /// it finds in manifests.
  std::map<std::string, std::map<std::string, std::string>> partitions;
  /// Values that fit no one type, such as 1 and "all", get the type `arrow.json` and not string. A key that
  /// an object lacks stays missing when it is written. A `write` straight after the read always does this.
  bool keep_json = false;

  MSGPACK_DEFINE(format, columns, types, dialect, as_text, skip_bad_rows, keep_blank_lines, block_bytes,
                 encoding, path_columns, token_type, partitions, keep_json)
};

struct WriteOptions {
  std::optional<Format> format;  ///< By default as the extension says, and Parquet for a folder.
  /// In CSV and TSV, text that a spreadsheet would run as a formula gets a leading ', unless this is set.
  bool verbatim = false;
  /// Rows go into folders such as year=2025, by their values in these columns.
  std::vector<std::string> partition_by;
  /// Goes on from the finished parts of an earlier write to this path, and keeps them if this one fails.
  bool resume = false;

  MSGPACK_DEFINE(format, verbatim, partition_by, resume)
};

/// 512 MiB plus one byte. The extra byte distinguishes the default from a budget that the user has set.
inline constexpr std::uint64_t default_memory_budget = (std::uint64_t{512} << 20U) + 1;

/// How a dataset runs. Either locality setting is the cluster's unless given.
struct ExecutionOptions {
  /// The bytes of blocks that may be in progress, or waiting for the next stage. If you set a budget, an
  /// operator such as `sort` keeps at most half of it in the object stores, and the rest of its data on disk.
  std::uint64_t memory_budget = default_memory_budget;
  std::optional<bool> map_locality;    ///< On: a map task goes to its input's node. Off: to each in turn.
  std::optional<bool> split_locality;  ///< On: a split prefers to hand a consumer its own node's blocks.
  bool progress = false;               ///< Keep a line of progress on standard error.

  MSGPACK_DEFINE(memory_budget, map_locality, split_locality, progress)
};

struct MapOptions {
  std::optional<std::int64_t> batch_size;  ///< The most rows in one call. By default, a whole block.
};

struct PoolOptions {
  /// The number of actors in the pool.
  int actors = 1;
  /// The CPUs that each actor reserves.
  double cpus = 0;
  /// The GPUs that each actor reserves: a whole number, or a fraction of one.
  double gpus = 0;
  /// The custom resources that each actor reserves.
  std::map<std::string, double> resources;
  std::optional<std::int64_t> batch_size;  ///< The most rows in one call. By default, a whole block.

  MSGPACK_DEFINE(actors, cpus, gpus, resources, batch_size)
};

struct SortKey {
  std::string column;
  bool descending = false;

  MSGPACK_DEFINE(column, descending)
};

/// One column of a `group_by`. Nulls are left out of it.
struct Aggregate {
  Statistic statistic = Statistic::Count;
  std::string column;  ///< Empty to count rows.
  std::string name;    ///< By default such as "sum_price", or "count".

  MSGPACK_DEFINE(statistic, column, name)
};

/// Keys match if they are equal. A null matches nothing.
struct JoinOptions {
  /// The key columns of the left side. The right side uses the same names unless `right_keys` is set.
  std::vector<std::string> keys;
  JoinKind kind = JoinKind::Inner;
  std::vector<std::string> right_keys;  ///< If the right side has other names for them.
  std::string suffix = "_right";        ///< For a right column whose name the left side has too.

  MSGPACK_DEFINE(keys, kind, right_keys, suffix)
};

struct BatchOptions {
  std::optional<std::int64_t> batch_size;  ///< Rows in each batch but the last. By default, a block.
  int prefetch = 1;                        ///< Blocks brought to this node ahead of the one being read.
};

}  // namespace troupe::datasets
