#pragma once

// The process's one connection to S3: its settings, its retries, and what its failures mean.

#include <arrow/filesystem/filesystem.h>

#include <string>

namespace troupe::datasets::s3 {

/// Made at the first call, from the environment. Throws InvalidArgument for a malformed variable.
[[nodiscard]] arrow::fs::FileSystem& client();

/// "bucket/key", which is Arrow's name for a URI.
[[nodiscard]] std::string key_of(const std::string& uri);

/// The same status, with a message that names the cause. A failure carries ENOENT or EIO, so that a reader
/// does not take it for damaged data.
[[nodiscard]] arrow::Status explained(const arrow::Status& status, const std::string& uri);

/// Throws a failure that `explained` has given as NotFound or IoError.
void require_ok(const arrow::Status& status, const std::string& uri);

/// Throws NotFound if the store says that the URI's bucket does not exist.
void require_bucket(const std::string& uri);

template <class T>
T value_of(arrow::Result<T> result, const std::string& uri) {
  require_ok(explained(result.status(), uri), uri);
  return std::move(result).ValueUnsafe();
}

}  // namespace troupe::datasets::s3
