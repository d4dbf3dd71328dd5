#pragma once

#include "files.hpp"

#include <functional>
#include <string>
#include <string_view>

namespace troupe::cli {

// A log is a folder of at most two files, each named by the offset of its first byte.

/// How far a LogWriter has come.
struct LogPosition {
  std::uint64_t taken = 0;  ///< Bytes of its source that are written or lost.
  std::uint64_t size = 0;   ///< The offset of the log's end.
  std::uint64_t lost = 0;
  std::uint64_t reported = 0;  ///< Those of `lost` that a line in the log tells of.
  std::string why_lost;        ///< Of the last ones.
  std::string rest_of_report;  ///< Of a line that was itself cut short.
};

/// Appends to a log, and keeps between half of `limit` and `limit` of its last bytes.
class LogWriter {
 public:
  /// Goes on after an earlier writer, which may have died in or after one `append` past `earlier`. What that
  /// call wrote counts as taken.
  LogWriter(Path folder, std::uint64_t limit, LogPosition earlier = {});

  /// Drops what cannot be written, as on a full disk. The first later call that can write, even one with no
  /// bytes, puts a line in their place that says how many were lost.
  void append(std::string_view bytes);
  /// Counts bytes of the source as lost. The next `append` says so.
  void skip(std::uint64_t bytes, std::string why);

  [[nodiscard]] const LogPosition& position() const { return at_; }
  /// All the bytes that have been dropped, and why the last ones were.
  [[nodiscard]] std::uint64_t lost() const { return at_.lost; }
  [[nodiscard]] const std::string& why_lost() const { return at_.why_lost; }

 private:
  /// Returns how many bytes it wrote.
  std::size_t write(std::string_view bytes);
  /// Gives `put` what is due to be said of losses. False if it does not take all of that.
  bool report_loss(const std::function<std::size_t(std::string_view)>& put);

  Path folder_;
  std::uint64_t file_bytes_;
  Descriptor file_;
  LogPosition at_;
};

struct LogChunk {
  std::string bytes;
  std::uint64_t skipped = 0;  ///< Bytes before these that were asked for and are no longer kept.
  std::uint64_t next = 0;     ///< The offset after these.
};

/// Up to `most` bytes from `offset` on. Safe beside a writer. A log that does not exist is empty.
[[nodiscard]] LogChunk read_log(const Path& folder, std::uint64_t offset, std::size_t most);

/// The offset of a log's end.
[[nodiscard]] std::uint64_t log_size(const Path& folder);

}  // namespace troupe::cli
