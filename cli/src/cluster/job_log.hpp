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

  /// Drops what cannot be written, as on a full disk. The first later call that can write, even one with no
  /// bytes, puts a line in their place that says how many were lost.
  void append(std::string_view bytes);

  /// All the bytes that have been dropped, and why the last ones were.
  [[nodiscard]] std::uint64_t lost() const { return lost_; }
  [[nodiscard]] const std::string& why_lost() const { return why_lost_; }

 private:
  /// Returns how many bytes it wrote.
  std::size_t write(std::string_view bytes);
  /// False if a loss is still unreported.
  bool report_loss();

  Path folder_;
  std::uint64_t file_bytes_;
  std::uint64_t size_ = 0;
  Descriptor file_;
  std::uint64_t lost_ = 0;
  std::uint64_t reported_ = 0;
  std::string why_lost_;
  std::string rest_of_report_;  ///< Of a line that was itself cut short.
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
