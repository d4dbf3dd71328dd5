#include "formats/token_file.hpp"

#include <troupe/runtime/error.hpp>

#include "columns.hpp"
#include "formats/paths.hpp"

#include <arrow/array/array_primitive.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

namespace troupe::datasets {
namespace {

static_assert(std::endian::native == std::endian::little, "token files are read as they lie");

/// llm.c begins a file with 256 int32: a magic number, a version, the number of tokens, and zeros.
struct LlmcKind {
  std::uint32_t magic;
  std::uint32_t version;
  std::uint64_t token_bytes;
};

constexpr auto llmc_kinds = std::to_array<LlmcKind>({{20240520, 1, 2}, {20240801, 7, 4}});
constexpr std::uint64_t llmc_header_bytes = 1024;

/// As many as there are, up to `most`.
template <class Integer>
std::vector<Integer> first_integers(const std::string& path, std::size_t most) {
  const auto bytes = must(open_unpacked(path)->Read(static_cast<std::int64_t>(most * sizeof(Integer))), path);
  std::vector<Integer> integers(bytes->size() / sizeof(Integer));
  if (!integers.empty()) std::memcpy(integers.data(), bytes->data(), integers.size() * sizeof(Integer));
  return integers;
}

/// `size` counts all of the file's bytes, unpacked.
void require_whole_tokens(const std::string& path, const Layout& layout, std::uint64_t size) {
  if (layout.token_count) {
    const std::uint64_t expected = layout.preamble_bytes + *layout.token_count * layout.token_bytes;
    if (size == expected) return;
    throw InvalidData{
        fmt::format("{} has {} bytes, but its llm.c header counts {} tokens, which make {} bytes", path, size,
                    *layout.token_count, expected)};
  }
  if (size % layout.token_bytes == 0) return;
  throw InvalidData{fmt::format("{} has {} bytes, {}, so it cannot hold uint{} token ids", path, size,
                                layout.token_bytes == 2 ? "an odd number" : "which 4 does not divide",
                                8 * layout.token_bytes)};
}

/// Whether the integers look like the low and the high halves of wider ones, none of whose high halves
/// exceeds `most_high`. A few ids can look so by chance, and so can ids that are all small.
template <class Half>
bool look_like_halves(const std::vector<Half>& halves, Half most_high) {
  constexpr std::size_t fewest_to_judge = 16;
  if (halves.size() < fewest_to_judge || halves.size() % 2 != 0) return false;
  bool any_large = false;
  for (std::size_t at = 0; at < halves.size(); at += 2) {
    if (halves[at + 1] > most_high) return false;
    any_large = any_large || halves[at] > most_high;
  }
  return any_large;
}

}  // namespace

Layout token_layout(const std::string& path, std::optional<TokenType> type) {
  if (first_bytes(path, 6) == "\x93NUMPY")
    throw InvalidData{path + " has a NumPy header; write the ids alone, with tofile()"};
  Layout layout{.token_bytes = type == TokenType::Uint32 ? 4U : 2U};
  const std::vector<std::uint32_t> header = first_integers<std::uint32_t>(path, 3);
  const auto* kind =
      header.size() < 3 ? llmc_kinds.end() : std::ranges::find(llmc_kinds, header[0], &LlmcKind::magic);
  if (kind != llmc_kinds.end()) {
    if (header[1] != kind->version) {
      throw InvalidData{fmt::format(
          "{} has an llm.c header of version {}; with the magic number {}, only version {} is known", path,
          header[1], kind->magic, kind->version)};
    }
    layout = {
        .preamble_bytes = llmc_header_bytes, .token_bytes = kind->token_bytes, .token_count = header[2]};
  }
  if (!is_compressed(path)) require_whole_tokens(path, layout, must(open_input(path)->GetSize(), path));
  return layout;
}

std::optional<std::string> doubt_about_width(const std::string& path, const Layout& layout) {
  constexpr std::size_t sample = 16384;
  constexpr std::uint16_t most_high_half = 4;  // Room for a vocabulary of 327,680.
  if (layout.token_count) return std::nullopt;
  if (look_like_halves<std::uint32_t>(first_integers<std::uint32_t>(path, sample), 0))
    return path + " seems to hold int64 token ids, which are not read; save them as uint32";
  if (layout.token_bytes == 2 &&
      look_like_halves(first_integers<std::uint16_t>(path, sample), most_high_half))
    return path + " seems to hold uint32 token ids, since every second uint16 is 0 or nearly";
  return std::nullopt;
}

void read_token_ids(const Reading& reading) {
  const FileFragment& fragment = reading.fragment;
  const Layout& layout = fragment.layout;
  if (fragment.begin == 0 && !reading.options.token_type) {
    if (const auto doubt = doubt_about_width(fragment.path, layout))
      reading.warn(*doubt + "; it is read as uint16");
  }
  const std::shared_ptr<arrow::io::InputStream> stream =
      fragment.begin > 0 ? open_from(fragment.path, fragment.begin) : open_unpacked(fragment.path);
  std::uint64_t offset = fragment.begin;
  if (offset == 0)
    offset = must(stream->Read(static_cast<std::int64_t>(layout.preamble_bytes)), fragment.path)->size();
  const std::uint64_t batch_bytes = std::max<std::uint64_t>(reading.options.block_bytes / 4, 1) * 4;
  for (bool more = true; more;) {
    const auto wanted = static_cast<std::int64_t>(std::min(batch_bytes, fragment.end - offset));
    const auto bytes = must(stream->Read(wanted), fragment.path);
    offset += bytes->size();
    if (bytes->size() < wanted) require_whole_tokens(fragment.path, layout, offset);
    const auto count = static_cast<std::int64_t>(bytes->size() / layout.token_bytes);
    const Column ids = layout.token_bytes == 2 ? Column{std::make_shared<arrow::UInt16Array>(count, bytes)}
                                               : Column{std::make_shared<arrow::UInt32Array>(count, bytes)};
    reading.emit(batch_of({"token"}, {ids}, count), 0);
    more = offset < fragment.end && bytes->size() == wanted;
  }
}

}  // namespace troupe::datasets
