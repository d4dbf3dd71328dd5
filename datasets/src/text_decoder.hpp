#pragma once

#include <troupe/datasets/text.hpp>

#include <string>
#include <string_view>

namespace troupe::datasets {

/// Text that cannot be divided becomes one block, and no value is larger than this.
inline constexpr std::uint64_t longest_undivided_text = std::uint64_t{4} << 30U;

struct Encoding {
  std::string_view mark;
  std::size_t unit_bytes = 1;
  bool big_endian = false;
};

/// The encoding of the file that begins with `head`. Throws InvalidData for a format that is not text.
[[nodiscard]] Encoding encoding_of(const std::string& path, std::string_view head);

/// How many of `bytes` can be decoded without seeing what follows them.
[[nodiscard]] std::size_t decodable_length(std::string_view bytes, const Encoding& encoding);

enum class LineEnds : bool { Unify, Keep };

/// Whether `decode_text` would give these bytes back as they are.
[[nodiscard]] bool is_decoded(std::string_view bytes, const Encoding& encoding, LineEnds line_ends);

/// Decodes bytes that lie at `offset` in a file, past its mark.
[[nodiscard]] Text decode_text(const std::string& path, std::string_view bytes, std::uint64_t offset,
                               const Encoding& encoding, LineEnds line_ends = LineEnds::Unify);

}  // namespace troupe::datasets
