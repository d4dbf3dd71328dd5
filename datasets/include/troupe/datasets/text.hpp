#pragma once

#include <troupe/datasets/files.hpp>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

/// Text files as people save them. However a file was saved, its text is UTF-8 with "\n" at line ends and
/// no byte-order mark. UTF-16 and UTF-32 are recognised, and bytes that are not UTF-8 are read as
/// Windows-1252. A file that is not text at all throws InvalidData.
namespace troupe::datasets {

struct Text {
  std::string content;
  std::size_t legacy_bytes = 0;  ///< How many were read as Windows-1252, which is a guess.
};

/// Bytes [begin, end) of a file.
struct ByteRange {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
};

/// Divides a text file into ranges of at least `bytes`, the last aside, that can be read apart. Each cut
/// comes between a word and the white space after it. A UTF-16 or UTF-32 file is one range.
[[nodiscard]] std::vector<ByteRange> split_text(const InputFile& file, std::uint64_t bytes);

/// The text of one range from `split_text`.
[[nodiscard]] Text read_text(const InputFile& file, ByteRange range);

/// A whole file. Throws LimitExceeded, without reading it, if it has more than `most_bytes`.
[[nodiscard]] std::string read_text(const std::filesystem::path& path, std::uint64_t most_bytes);

/// The length of the UTF-8 character that `bytes` begins with, or 0 if it begins with none.
[[nodiscard]] std::size_t utf8_length(std::string_view bytes);

void append_utf8(std::string& text, char32_t character);

}  // namespace troupe::datasets
