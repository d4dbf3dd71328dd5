#pragma once

#include <troupe/datasets/text.hpp>

#include <memory>
#include <string>
#include <string_view>

namespace troupe::datasets {

/// Text that cannot be divided becomes one block, and no value is larger than this.
inline constexpr std::uint64_t longest_undivided_text = std::uint64_t{4} << 30U;

/// Turns the bytes of one text into UTF-8, in pieces that may end anywhere.
class Transcoder {
 public:
  /// Throws InvalidArgument unless iconv knows the encoding.
  explicit Transcoder(const std::string& encoding);

  /// Returns false, having appended what came before, at bytes that are not in the encoding.
  [[nodiscard]] bool append(std::string_view bytes, bool is_last, std::string& text);
  [[nodiscard]] std::uint64_t bytes_converted() const { return bytes_converted_; }

 private:
  std::shared_ptr<void> state_;
  std::string pending_;  ///< The start of a character.
  std::uint64_t bytes_converted_ = 0;
};

struct Encoding {
  std::string_view mark;
  std::string_view wide_name;  ///< Such as "UTF-16LE". Empty for UTF-8.

  [[nodiscard]] bool is_wide() const { return !wide_name.empty(); }
};

/// The encoding of the file that begins with `head`. Throws InvalidData for a format that is not text.
[[nodiscard]] Encoding encoding_of(const std::string& path, std::string_view head);

/// Throws InvalidData for a file in a wide encoding, at the place where `transcoder` has stopped.
[[noreturn]] void refuse_wide_text(const std::string& path, const Encoding& encoding,
                                   const Transcoder& transcoder);

enum class LineEnds : bool { Unify, Keep };

/// Whether `decode_text` would give these bytes back as they are.
[[nodiscard]] bool is_decoded(std::string_view bytes, LineEnds line_ends);

/// For bytes that are UTF-8, Windows-1252 or a mix of the two.
[[nodiscard]] Text decode_text(const std::string& path, std::string_view bytes, LineEnds line_ends);

}  // namespace troupe::datasets
