#pragma once

// Arrow's own streams for S3 make a request for every read, hold any amount of unsent data, and publish
// whatever was written when they are destroyed. These do none of that.

#include <arrow/io/interfaces.h>

#include <memory>
#include <mutex>
#include <string>

namespace troupe::datasets::s3 {

/// An object of a known size. It keeps its first bytes, which every reader looks at. For any thread.
class Object {
 public:
  static constexpr std::int64_t head_bytes = std::int64_t{64} << 10U;

  Object(std::string uri, std::int64_t size);

  [[nodiscard]] const std::string& uri() const { return uri_; }
  [[nodiscard]] std::int64_t size() const { return size_; }

  /// The range must lie within the object. A long one is fetched over several connections.
  [[nodiscard]] arrow::Status read(std::int64_t position, std::int64_t count, char* out);

 private:
  [[nodiscard]] arrow::Status fetch(std::int64_t position, std::int64_t count, char* out) const;

  std::string uri_;
  std::int64_t size_;
  std::shared_ptr<arrow::io::RandomAccessFile> file_;
  std::mutex head_mutex_;
  std::string head_;
};

/// Reads ahead while the reads follow each other.
[[nodiscard]] std::shared_ptr<arrow::io::RandomAccessFile> reader_of(std::shared_ptr<Object> object);

/// The object's size and then its ETag, or nothing if there is no such object.
[[nodiscard]] arrow::Result<std::string> stamp_of(const std::string& uri);

/// The object appears at `Close`. After `Abort`, a failure or destruction, it never does.
[[nodiscard]] std::shared_ptr<arrow::io::OutputStream> start_upload(const std::string& uri);

}  // namespace troupe::datasets::s3
