#include <troupe/datasets/stats.hpp>

#include <fmt/core.h>

namespace troupe::datasets {

std::uint64_t Stats::moved_bytes() const {
  std::uint64_t bytes = 0;
  for (const StageStats& stage : stages) bytes += stage.moved_bytes;
  return bytes;
}

std::uint64_t Stats::skipped_rows() const {
  std::uint64_t rows = 0;
  for (const StageStats& stage : stages) rows += stage.skipped_rows;
  return rows;
}

std::string Stats::to_string() const {
  constexpr double mebibyte = 1 << 20;
  std::string table = fmt::format("{:>9} {:>12} {:>10} {:>10} {:>6}  stage\n", "seconds", "rows", "MiB",
                                  "MiB moved", "nodes");
  for (const StageStats& stage : stages) {
    table += fmt::format("{:>9.3f} {:>12} {:>10.1f} {:>10.1f} {:>6}  {}\n", stage.seconds, stage.rows,
                         static_cast<double>(stage.bytes) / mebibyte,
                         static_cast<double>(stage.moved_bytes) / mebibyte, stage.blocks.size(), stage.name);
  }
  return table + fmt::format("{:.3f} s in all; {} bad rows skipped, {} dropped by an equal split\n", seconds,
                             skipped_rows(), dropped_rows);
}

}  // namespace troupe::datasets
