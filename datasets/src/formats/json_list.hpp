#pragma once

#include "formats/records.hpp"

#include <cstdint>
#include <string>

namespace troupe::datasets {

/// Whether a JSON file is one list of objects, and not an object on each line.
[[nodiscard]] bool holds_json_list(FileFragment file);

/// The text of such a file, as a stream for RapidJSON that steps from one object of the list to the next. It
/// holds one chunk at a time, however long the file's lines are.
class JsonListText {
 public:
  explicit JsonListText(const Reading& reading) : chunks_{reading} {}

  /// Moves to the first byte of the next object, which the caller then reads from this stream. Returns false
  /// at the list's end. Throws InvalidData if anything else comes.
  bool next_object();

  /// How many bytes have been read.
  [[nodiscard]] std::uint64_t position() const { return earlier_chunks_ + at_; }

  /// Throws InvalidData, naming the present line.
  [[noreturn]] void refuse(const std::string& fault) const;

  // What RapidJSON asks of a stream that it only reads. The text has no zero byte, so one marks its end.
  // NOLINTBEGIN(readability-identifier-naming, readability-convert-member-functions-to-static)
  using Ch = char;
  char Peek() { return at_ < chunk_.size() || next_chunk() ? chunk_[at_] : '\0'; }
  char Take() { return Peek() == '\0' ? '\0' : chunk_[at_++]; }
  [[nodiscard]] std::size_t Tell() const { return position() - object_begin_; }
  char* PutBegin() { return nullptr; }
  void Put(char /*letter*/) {}
  std::size_t PutEnd(char* /*begin*/) { return 0; }
  // NOLINTEND(readability-identifier-naming, readability-convert-member-functions-to-static)

 private:
  bool next_chunk();
  /// The next byte that is not white space, which stays unread.
  char peek_past_space();

  RecordChunks chunks_;
  std::string_view chunk_;
  std::size_t at_ = 0;
  std::uint64_t earlier_chunks_ = 0;
  std::uint64_t objects_ = 0;
  std::uint64_t object_begin_ = 0;
};

}  // namespace troupe::datasets
