#pragma once

// Text in an encoding that the user names.

#include <arrow/io/interfaces.h>

#include <memory>
#include <string>

namespace troupe::datasets {

/// Throws InvalidArgument unless iconv knows the encoding.
void check_encoding(const std::string& encoding);

/// The stream as UTF-8. Reading fails, with the line's number, at bytes that are not in `encoding`.
[[nodiscard]] std::shared_ptr<arrow::io::InputStream> as_utf8(std::shared_ptr<arrow::io::InputStream> stream,
                                                              const std::string& encoding);

}  // namespace troupe::datasets
