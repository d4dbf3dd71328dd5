#include <troupe/datasets/text.hpp>
#include <troupe/runtime/error.hpp>

#include "text_decoder.hpp"

#include <arrow/util/utf8.h>
#include <fmt/core.h>
#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <string_view>
#include <utility>

namespace troupe::datasets {
namespace {

using namespace std::string_view_literals;

// UTF-32's little-endian mark begins with UTF-16's, so it comes first.
constexpr auto marked_encodings = std::to_array<Encoding>({{"\xEF\xBB\xBF"sv},
                                                           {"\xFF\xFE\0\0"sv, "UTF-32LE"},
                                                           {"\0\0\xFE\xFF"sv, "UTF-32BE"},
                                                           {"\xFF\xFE"sv, "UTF-16LE"},
                                                           {"\xFE\xFF"sv, "UTF-16BE"}});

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

bool is_utf8(std::string_view bytes) {
  arrow::util::InitializeUTF8();
  return arrow::util::ValidateUTF8(bytes);
}

/// iconv reads one encoding at a time, and refuses the five bytes that Windows-1252 leaves undefined.
Text decode_mixed_bytes(std::string_view bytes) {
  Text text;
  text.content.reserve(bytes.size());
  while (true) {
    std::size_t valid = 0;
    while (const std::size_t length = utf8_length(bytes.substr(valid))) valid += length;
    text.content += bytes.substr(0, valid);
    if (valid == bytes.size()) return text;
    const auto byte = static_cast<unsigned char>(bytes[valid]);
    append_utf8(text.content, byte < 0xA0 ? windows_1252[byte - 0x80] : byte);
    ++text.legacy_bytes;
    bytes.remove_prefix(valid + 1);
  }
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

Transcoder::Transcoder(const std::string& encoding) {
  // A suffix such as //IGNORE would drop what cannot be read.
  iconv_t state = iconv_open("UTF-8", encoding.find('/') == std::string::npos ? encoding.c_str() : "none");
  if (reinterpret_cast<std::intptr_t>(state) == -1) {
    throw InvalidArgument{"there is no encoding \"" + encoding +
                          "\"; `iconv --list` names them, such as utf-8, windows-1251, latin2 and shift_jis"};
  }
  state_ = {state, iconv_close};
}

bool Transcoder::append(std::string_view bytes, bool is_last, std::string& text) {
  pending_ += bytes;
  char* input = pending_.data();
  std::size_t left = pending_.size();
  int error = E2BIG;
  for (std::array<char, 16384> room{}; error == E2BIG;) {
    char* output = room.data();
    std::size_t spare = room.size();
    // Without input, iconv gives up a last letter that it has kept back for its accents.
    char** source = is_last && left == 0 ? nullptr : &input;
    error = iconv(state_.get(), source, &left, &output, &spare) == SIZE_MAX ? errno : 0;
    text.append(room.data(), output);
  }
  bytes_converted_ += pending_.size() - left;
  pending_.erase(0, pending_.size() - left);
  return error != EILSEQ && (!is_last || left == 0);
}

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
    if (letters > head.size() / 4) return {{}, big_endian ? "UTF-16BE" : "UTF-16LE"};
  }
  return {};
}

void refuse_wide_text(const std::string& path, const Encoding& encoding, const Transcoder& transcoder) {
  refuse_text(path, fmt::format("is not valid {:.6} at byte {}", encoding.wide_name,
                                encoding.mark.size() + transcoder.bytes_converted()));
}

bool is_decoded(std::string_view bytes, LineEnds line_ends) {
  const auto lacks = [&](char byte) { return bytes.find(byte) == std::string_view::npos; };
  return (line_ends == LineEnds::Keep || lacks('\r')) && lacks('\0') && is_utf8(bytes);
}

Text decode_text(const std::string& path, std::string_view bytes, LineEnds line_ends) {
  Text text = is_utf8(bytes) ? Text{std::string{bytes}} : decode_mixed_bytes(bytes);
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
  const bool divisible = !encoding_of_file(file).is_wide();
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
  if (encoding.is_wide()) {
    Transcoder transcoder{std::string{encoding.wide_name}};
    const std::string wide = std::exchange(bytes, {});
    if (!transcoder.append(wide, true, bytes)) refuse_wide_text(file.path(), encoding, transcoder);
  }
  return decode_text(file.path(), bytes, LineEnds::Unify);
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
