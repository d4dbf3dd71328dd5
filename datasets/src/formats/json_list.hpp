#pragma once

#include "formats/records.hpp"

#include <cstdint>
#include <streambuf>
#include <string>

namespace troupe::datasets {

/// Whether a JSON file is one list of objects, and not an object on each line.
[[nodiscard]] bool holds_json_list(Part file);

/// The text of such a file, as a stream that steps from one object of the list to the next. It holds one
/// chunk at a time, however long the file's lines are.
class JsonListText : public std::streambuf {
 public:
  explicit JsonListText(const Reading& reading) : chunks_{reading} {}

  /// Moves to the first byte of the next object, which the caller then reads from this stream. Returns false
  /// at the list's end. Throws InvalidData if anything else comes.
  bool next_object();

  /// How many bytes have been read.
  [[nodiscard]] std::uint64_t position() const { return earlier_chunks_ + (gptr() - eback()); }

  /// Throws InvalidData, naming the present line.
  [[noreturn]] void refuse(const std::string& fault) const;

 protected:
  int_type underflow() override;

 private:
  /// The next byte that is not white space, which stays unread.
  int_type peek();

  RecordChunks chunks_;
  std::uint64_t earlier_chunks_ = 0;
  std::uint64_t objects_ = 0;
  std::uint64_t object_begin_ = 0;
};

}  // namespace troupe::datasets
