#pragma once

#include "files.hpp"

#include <string>
#include <string_view>

namespace troupe::cli {

// A log is a folder of at most two files, each named by the offset of its first byte.

/// Appends to a new log, and keeps between half of `limit` and `limit` of its last bytes.
class LogWriter {
 public:
  LogWriter(Path folder, std::uint64_t limit) : folder_{std::move(folder)}, file_bytes_{limit / 2} {}

  void append(std::string_view bytes);

 private:
  Path folder_;
  std::uint64_t file_bytes_;
  std::uint64_t size_ = 0;
  Descriptor file_;
};

struct LogPiece {
  std::string bytes;
  std::uint64_t skipped = 0;  ///< Bytes before these that were asked for and are no longer kept.
  std::uint64_t next = 0;     ///< The offset after these.
};

/// Up to `most` bytes from `offset` on. Safe beside a writer. A log that does not exist is empty.
[[nodiscard]] LogPiece read_log(const Path& folder, std::uint64_t offset, std::size_t most);

/// The offset of a log's end.
[[nodiscard]] std::uint64_t log_size(const Path& folder);

}  // namespace troupe::cli
