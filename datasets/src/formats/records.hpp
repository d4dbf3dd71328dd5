#pragma once

#include "formats/fragment.hpp"
#include "text_decoder.hpp"

#include <arrow/io/interfaces.h>

#include <optional>
#include <string>
#include <string_view>

namespace troupe::datasets {

inline constexpr std::uint64_t longest_record = std::uint64_t{64} << 20U;

inline constexpr std::string_view utf8_mark = "\xEF\xBB\xBF";

/// Where the fragment that starts at `begin` in a plain file should end: after a record, about `bytes` on.
[[nodiscard]] std::uint64_t next_record_cut(const FileFragment& file, std::uint64_t begin,
                                            std::uint64_t bytes);

/// A fragment's text in chunks of whole records, unpacked and decoded as text.hpp describes. The chunks of a
/// JSON list may end anywhere.
class RecordChunks {
 public:
  RecordChunks(FileFragment fragment, std::uint64_t chunk_bytes);
  /// Warns, once, if any bytes are read as Windows-1252.
  explicit RecordChunks(const Reading& reading, LineEnds line_ends = LineEnds::Unify);

  /// Nothing after the last; an empty fragment has one. A chunk is valid until the next call.
  std::optional<std::string_view> next();

  /// "FILE, line N", for a place in the latest chunk. Slow.
  [[nodiscard]] std::string place_of(std::size_t offset) const;

 private:
  /// Reads on, and returns all the bytes that no chunk has had.
  std::string_view read_more();
  /// How many of those make a chunk, if the fragment has more.
  [[nodiscard]] std::size_t chunk_size(std::string_view bytes) const;

  FileFragment fragment_;
  std::uint64_t chunk_bytes_;
  std::uint64_t bytes_left_;
  std::shared_ptr<arrow::io::InputStream> stream_;
  Encoding encoding_;
  std::optional<Transcoder> transcoder_;  ///< For a wide encoding.
  LineEnds line_ends_ = LineEnds::Unify;
  std::shared_ptr<arrow::Buffer> last_read_;
  std::string gathered_;  ///< From several reads. The latest chunk has had the first `taken_` bytes.
  std::size_t taken_ = 0;
  Text decoded_;
  std::string_view chunk_;  ///< In one of the three above.
  std::uint64_t lines_passed_ = 0;
  std::function<void(const std::string&)> warn_;
  bool exhausted_ = false;
};

/// Calls `visit(line, offset)` for each line of a chunk.
template <class Visit>
void for_each_line(std::string_view chunk, const Visit& visit) {
  for (std::size_t begin = 0; begin < chunk.size();) {
    const std::size_t end = std::min(chunk.find('\n', begin), chunk.size());
    visit(chunk.substr(begin, end - begin), begin);
    begin = end + 1;
  }
}

}  // namespace troupe::datasets
