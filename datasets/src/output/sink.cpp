#include "output/sink.hpp"

#include "formats/inputs.hpp"
#include "formats/writer.hpp"
#include "operators/column_steps.hpp"
#include "storage/file_system.hpp"
#include "types.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

namespace troupe::datasets::detail {
namespace {

/// The rows for each folder, such as "/year=2025/month=3". Equal keys mostly lie together.
std::map<std::string, std::vector<std::int64_t>> rows_by_partition(const Batch& batch,
                                                                   const std::vector<std::string>& columns) {
  std::vector<std::shared_ptr<arrow::StringArray>> keys;
  keys.reserve(columns.size());
  for (const std::string& name : columns)
    keys.push_back(std::static_pointer_cast<arrow::StringArray>(to_text(column_named(batch, name))));
  std::map<std::string, std::vector<std::int64_t>> partitions;
  std::vector<std::int64_t>* rows = nullptr;
  for (std::int64_t row = 0; row < batch->num_rows(); ++row) {
    if (rows == nullptr ||
        std::ranges::any_of(keys, [&](const auto& key) { return (*key)[row] != (*key)[row - 1]; })) {
      std::string folder;
      for (std::size_t i = 0; i < keys.size(); ++i)
        folder += '/' + partition_folder(columns[i], (*keys[i])[row]);
      rows = &partitions[folder];
    }
    rows->push_back(row);
  }
  return partitions;
}

void write_part(const Context& context, const Sink& sink, const std::string& folder, BlockNumber number,
                const Batch& batch, std::set<std::string>& warnings) {
  const bool remote = is_remote(folder);
  const std::string name =
      fmt::format("part-{:08}-{:06}{}.{}", number.task, number.block, remote ? "-" + sink.tag : "",
                  written_extension(sink.options.format.value_or(Format::Parquet)));
  const std::string path = folder + '/' + name;
  // A task that was cancelled or given up for dead may still be writing, so each has a file of its own.
  const std::string draft =
      remote ? path
             : fmt::format("{}/../{}-{}-{}", sink.folder, troupe::to_string(context.node()), getpid(), name);
  FileWriter file{draft, batch->schema(), sink.options};
  file.write(batch);
  if (context.cancelled()) throw Cancelled{"the write was cancelled"};
  warnings.merge(file.finish());
  if (remote) return;
  if (context.cancelled()) throw Cancelled{"the write was cancelled"};
  make_folder(folder);
  move_path(draft, path);
  sync_to_disk(folder);
}

}  // namespace

std::uint64_t write_block(const Context& context, const Sink& sink, BlockNumber number, const Batch& batch,
                          std::set<std::string>& warnings) {
  const std::vector<std::string>& keys = sink.options.partition_by;
  // The very first block is written even if empty, so that an empty dataset keeps its columns.
  if (batch->num_rows() == 0 && number != BlockNumber{}) return 0;
  if (keys.empty() || batch->num_rows() == 0) {
    write_part(context, sink, sink.folder, number, batch, warnings);
    return 1;
  }
  const Batch values = drop_columns(batch, keys);
  if (values->num_columns() == 0)
    throw InvalidArgument{"partitioning by every column would leave the files empty"};
  auto partitions = rows_by_partition(batch, keys);
  for (auto& [folder, rows] : partitions) {
    const bool together = rows.back() - rows.front() + 1 == std::ssize(rows);
    const Batch part =
        together ? values->Slice(rows.front(), std::ssize(rows)) : take(values, column_of(std::move(rows)));
    write_part(context, sink, sink.folder + folder, number, part, warnings);
  }
  return partitions.size();
}

}  // namespace troupe::datasets::detail
