#include <troupe/datasets/text.hpp>
#include <troupe/runtime/error.hpp>

#include "text_decoder.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <string_view>

namespace troupe::datasets {
namespace {

using namespace std::string_view_literals;

// UTF-32's little-endian mark begins with UTF-16's, so it comes first.
constexpr std::array marked_encodings{Encoding{"\xEF\xBB\xBF"sv}, Encoding{"\xFF\xFE\0\0"sv, 4},
                                      Encoding{"\0\0\xFE\xFF"sv, 4, true}, Encoding{"\xFF\xFE"sv, 2},
                                      Encoding{"\xFE\xFF"sv, 2, true}};

constexpr auto other_formats = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"\x1F\x8B"sv, "is compressed with gzip; unpack it first"},
    {"\x28\xB5\x2F\xFD"sv, "is compressed with zstd; unpack it first"},
    {"\xFD\x37\x7A\x58\x5A"sv, "is compressed with xz; unpack it first"},
    {"PK\x03\x04"sv, "is a zip archive or an office document, not plain text"},
    {"PAR1\x15"sv, "is a Parquet file, not plain text"},
    {"%PDF-"sv, "is a PDF document, not plain text"},
});

/// Windows-1252's bytes 0x80 to 0x9F. Its other bytes are the Unicode characters of the same number.
constexpr std::u16string_view windows_1252 = u"€\u0081‚ƒ„…†‡ˆ‰Š‹Œ\u008DŽ\u008F\u0090‘’“”•–—˜™š›œ\u009DžŸ";

[[noreturn]] void refuse_text(const std::string& path, std::string_view why) {
  throw InvalidData{path + " " + std::string{why}};
}

Encoding encoding_of_file(const InputFile& file) { return encoding_of(file.path(), file.read_some(0, 4096)); }

/// How many of `bytes` are UTF-8. Runs of ASCII are taken eight at a time.
std::size_t valid_utf8_length(std::string_view bytes) {
  std::size_t valid = 0;
  while (true) {
    for (std::uint64_t word = 0; valid + sizeof word <= bytes.size(); valid += sizeof word) {
      std::memcpy(&word, bytes.data() + valid, sizeof word);
      if ((word & 0x8080'8080'8080'8080) != 0) break;
    }
    const std::size_t length = utf8_length(bytes.substr(valid));
    if (length == 0) return valid;
    valid += length;
  }
}

Text decode_bytes(std::string_view bytes) {
  Text text;
  text.content.reserve(bytes.size());
  while (true) {
    const std::size_t valid = valid_utf8_length(bytes);
    text.content += bytes.substr(0, valid);
    if (valid == bytes.size()) return text;
    const auto byte = static_cast<unsigned char>(bytes[valid]);
    append_utf8(text.content, byte < 0xA0 ? windows_1252[byte - 0x80] : byte);
    ++text.legacy_bytes;
    bytes.remove_prefix(valid + 1);
  }
}

Text decode_units(const std::string& path, std::string_view bytes, std::uint64_t offset,
                  const Encoding& encoding) {
  const std::size_t width = encoding.unit_bytes;
  const auto refuse_at = [&](std::size_t at) {
    refuse_text(path,
                "is not valid UTF-" + std::to_string(8 * width) + " at byte " + std::to_string(offset + at));
  };
  const auto unit_at = [&](std::size_t at) {
    if (at + width > bytes.size()) refuse_at(at);
    char32_t unit = 0;
    for (std::size_t i = 0; i < width; ++i) {
      unit = unit << 8U | static_cast<unsigned char>(bytes[at + (encoding.big_endian ? i : width - 1 - i)]);
    }
    return unit;
  };
  Text text;
  for (std::size_t at = 0; at < bytes.size(); at += width) {
    char32_t character = unit_at(at);
    if (width == 2 && character >> 10U == 0xD800 >> 10U && unit_at(at + 2) >> 10U == 0xDC00 >> 10U) {
      at += 2;
      character = 0x10000 + ((character & 0x3FFU) << 10U) + (unit_at(at) & 0x3FFU);
    }
    if (character > 0x10FFFF || (character >= 0xD800 && character <= 0xDFFF)) refuse_at(at);
    append_utf8(text.content, character);
  }
  return text;
}

void unify_line_ends(std::string& text) {
  std::size_t kept = std::min(text.find('\r'), text.size());
  for (std::size_t at = kept; at < text.size(); ++at) {
    const bool carriage_return = text[at] == '\r';
    if (carriage_return && at + 1 < text.size() && text[at + 1] == '\n') continue;
    text[kept++] = carriage_return ? '\n' : text[at];
  }
  text.resize(kept);
}

/// Whether `bytes` ends in something other than white space. Doubtful characters count as white space.
bool ends_in_word(std::string_view bytes) {
  const auto last = static_cast<unsigned char>(bytes.back());
  if (last < 0x80) return last > ' ';
  const std::string_view tail = bytes.substr(bytes.size() - 3);
  return last != 0x85 && last != 0xA0 && tail != "\u1680" && tail != "\u3000" &&
         !tail.starts_with("\xE2\x80") && tail != "\u205F";
}

/// The first place from `offset` on where a word is followed by a space or a line end, or the file's end.
std::uint64_t next_cut(const InputFile& file, std::uint64_t offset) {
  constexpr std::size_t behind = 3;
  constexpr std::size_t stride = 16384;
  const std::uint64_t start = offset;
  for (offset = std::max<std::uint64_t>(offset, behind); offset < file.size(); offset += stride) {
    if (offset - start > longest_undivided_text) {
      throw LimitExceeded{file.path().string() +
                          " has more than the limit of 4 GiB without a space or a line end"};
    }
    const std::string window = file.read_some(offset - behind, behind + stride);
    // Three searches for one byte are many times faster than one for any of three.
    if (std::ranges::all_of(" \r\n"sv, [&](char space) { return window.find(space) == std::string::npos; }))
      continue;
    for (std::size_t at = behind; (at = window.find_first_of(" \r\n", at)) != std::string::npos; ++at) {
      if (ends_in_word(std::string_view{window}.substr(0, at))) return offset - behind + at;
    }
  }
  return file.size();
}

}  // namespace

Encoding encoding_of(const std::string& path, std::string_view head) {
  head = head.substr(0, 4096);
  for (const auto& [signature, why] : other_formats) {
    if (head.starts_with(signature)) refuse_text(path, why);
  }
  for (const Encoding& encoding : marked_encodings) {
    if (head.starts_with(encoding.mark)) return encoding;
  }
  // Without a mark, UTF-16 shows as printable ASCII characters that each have a zero on the same side.
  for (const bool big_endian : {false, true}) {
    std::size_t letters = 0;
    for (std::size_t at = 0; at + 1 < head.size(); at += 2) {
      const char low = head[big_endian ? at + 1 : at];
      if (head[big_endian ? at : at + 1] == 0 && low >= '\t' && low <= '~') ++letters;
    }
    if (letters > head.size() / 4) return {{}, 2, big_endian};
  }
  return {};
}

std::size_t decodable_length(std::string_view bytes, const Encoding& encoding) {
  const std::size_t width = encoding.unit_bytes;
  // The last character waits, since it may be cut short; so does a "\r", since "\n" may follow.
  for (std::size_t end = bytes.size() / width * width; end > width;) {
    end -= width;
    const auto byte = [&](std::size_t at) { return static_cast<unsigned char>(bytes[at]); };
    const bool continues = width == 1 ? byte(end) >> 6U == 2
                                      : width == 2 && byte(end + (encoding.big_endian ? 0 : 1)) >> 2U == 0x37;
    if (!continues && byte(encoding.big_endian ? end - 1 : end - width) != '\r') return end;
  }
  return 0;
}

bool is_decoded(std::string_view bytes, const Encoding& encoding, LineEnds line_ends) {
  const auto lacks = [&](char byte) { return bytes.find(byte) == std::string_view::npos; };
  return encoding.unit_bytes == 1 && (line_ends == LineEnds::Keep || lacks('\r')) && lacks('\0') &&
         valid_utf8_length(bytes) == bytes.size();
}

Text decode_text(const std::string& path, std::string_view bytes, std::uint64_t offset,
                 const Encoding& encoding, LineEnds line_ends) {
  Text text = encoding.unit_bytes == 1 ? decode_bytes(bytes) : decode_units(path, bytes, offset, encoding);
  if (text.content.find('\0') != std::string::npos) refuse_text(path, "is not text: it holds zero bytes");
  if (line_ends == LineEnds::Unify) unify_line_ends(text.content);
  return text;
}

std::size_t utf8_length(std::string_view bytes) {
  const auto byte = [&](std::size_t at) {
    return at < bytes.size() ? static_cast<unsigned char>(bytes[at]) : 0xFFU;
  };
  const unsigned lead = byte(0);
  if (lead < 0x80) return 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  // The second byte's range rules out overlong forms, surrogates and numbers past U+10FFFF.
  const unsigned low = lead == 0xE0 ? 0xA0 : (lead == 0xF0 ? 0x90 : 0x80);
  const unsigned high = lead == 0xED ? 0x9F : (lead == 0xF4 ? 0x8F : 0xBF);
  if (byte(1) < low || byte(1) > high) return 0;
  const std::size_t length = lead < 0xE0 ? 2 : (lead < 0xF0 ? 3 : 4);
  for (std::size_t at = 2; at < length; ++at) {
    if (byte(at) >> 6U != 2) return 0;
  }
  return length;
}

void append_utf8(std::string& text, char32_t character) {
  if (character < 0x80) {
    text.push_back(static_cast<char>(character));
    return;
  }
  unsigned following = character < 0x800 ? 1 : (character < 0x10000 ? 2 : 3);
  text.push_back(static_cast<char>(0xFF80U >> following | character >> (6 * following)));
  while (following-- > 0) text.push_back(static_cast<char>(0x80U | (character >> (6 * following) & 0x3FU)));
}

std::vector<ByteRange> split_text(const InputFile& file, std::uint64_t bytes) {
  const bool divisible = encoding_of_file(file).unit_bytes == 1;
  if (!divisible && file.size() > longest_undivided_text) {
    throw LimitExceeded{file.path().string() +
                        " is past the limit of 4 GiB for UTF-16 or UTF-32; save it as UTF-8"};
  }
  std::vector<ByteRange> ranges;
  for (std::uint64_t begin = 0; begin < file.size(); begin = ranges.back().end) {
    ranges.push_back(
        {begin, divisible ? next_cut(file, begin + std::max<std::uint64_t>(bytes, 1)) : file.size()});
  }
  return ranges;
}

Text read_text(const InputFile& file, ByteRange range) {
  const Encoding encoding = encoding_of_file(file);
  const std::uint64_t begin = std::clamp<std::uint64_t>(encoding.mark.size(), range.begin, range.end);
  std::string bytes(range.end - begin, '\0');
  file.read(begin, std::as_writable_bytes(std::span{bytes}));
  return decode_text(file.path(), bytes, begin, encoding);
}

std::string read_text(const std::filesystem::path& path, std::uint64_t most_bytes) {
  const InputFile file{path};
  if (file.size() > most_bytes) {
    throw LimitExceeded{path.string() + " has " + std::to_string(file.size()) +
                        " bytes; the limit for such a file is " + std::to_string(most_bytes)};
  }
  return read_text(file, {0, file.size()}).content;
}

}  // namespace troupe::datasets
