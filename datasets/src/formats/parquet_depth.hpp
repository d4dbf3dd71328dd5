#pragma once

#include <arrow/io/interfaces.h>

#include <string>

namespace troupe::datasets {

/// Throws LimitExceeded if the schema in a Parquet file's footer is nested too deeply. Arrow recurses once
/// for each level as it opens a file, so this must come first. Any other fault is left for Arrow to name.
void require_shallow_schema(arrow::io::RandomAccessFile& file, const std::string& path);

}  // namespace troupe::datasets
