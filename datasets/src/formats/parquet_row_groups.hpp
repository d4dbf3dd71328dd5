#pragma once

#include "formats/fragment.hpp"

#include <parquet/arrow/reader.h>
#include <parquet/metadata.h>

#include <algorithm>

namespace troupe::datasets {

[[nodiscard]] std::int64_t bytes_when_read(const parquet::RowGroupMetaData& group);

/// Which rows of a fragment's row groups are read. Blocks end at the same rows whichever groups are skipped.
struct RowSelection {
  std::vector<int> groups;
  std::vector<std::pair<std::int64_t, std::int64_t>> spans;  ///< Of those groups, among the file's rows.
  std::int64_t first = 0;                                    ///< Of the fragment.
  std::int64_t end = 0;
  std::int64_t block_rows = 1;
  std::int64_t bytes = 0;

  template <class Visit>
  void for_each_span_of_block(std::int64_t begin, const Visit& visit) const {
    for (const auto& [from, to] : spans) {
      if (from < begin + block_rows && to > begin)
        visit(std::max(from, begin), std::min(to, begin + block_rows));
    }
  }
};

/// Leaves out the row groups whose statistics rule out one of the fragment's filters.
[[nodiscard]] RowSelection select_rows(const Reading& reading, parquet::arrow::FileReader& reader);

}  // namespace troupe::datasets
