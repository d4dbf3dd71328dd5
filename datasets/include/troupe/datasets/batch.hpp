#pragma once

#include <memory>
#include <string>

namespace arrow {
class Array;
class RecordBatch;
class Schema;
class Table;
namespace compute {
class Expression;
}
}  // namespace arrow

namespace troupe::datasets {

/// Some rows. Their memory may be the object store's own, and is never to be written.
using Batch = std::shared_ptr<arrow::RecordBatch>;
using Column = std::shared_ptr<arrow::Array>;
using Schema = std::shared_ptr<arrow::Schema>;

/// A line of JSON for each row. Decimals keep every digit, times are ISO 8601, bytes are Base64, and a
/// number that is not finite is the string "nan", "inf" or "-inf".
[[nodiscard]] std::string to_json_lines(const Batch& batch);

/// Text as a JSON string, in its quotes.
[[nodiscard]] std::string to_json(const std::string& text);

/// A column of any type as a column of strings, spelled as in JSON. Nulls stay null.
[[nodiscard]] Column to_text(const Column& column);

}  // namespace troupe::datasets
