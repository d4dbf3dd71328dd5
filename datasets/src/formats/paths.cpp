#include "formats/paths.hpp"

#include <troupe/datasets/options.hpp>
#include <troupe/runtime/error.hpp>

#include "columns.hpp"

#include <arrow/io/compressed.h>
#include <arrow/io/memory.h>
#include <arrow/util/compression.h>
#include <arrow/util/string.h>

#include <algorithm>
#include <array>

namespace troupe::datasets {
namespace {

struct Packing {
  std::string_view extension;
  std::string_view signature;
  arrow::Compression::type codec;
};

constexpr std::array packings{Packing{".gz", "\x1F\x8B\x08", arrow::Compression::GZIP},
                              Packing{".zst", "\x28\xB5\x2F\xFD", arrow::Compression::ZSTD},
                              Packing{".zstd", "\x28\xB5\x2F\xFD", arrow::Compression::ZSTD}};

const Packing* packing_by_name(std::string_view path) {
  const std::string name = lower_case(path);
  const auto* found = std::ranges::find_if(packings, [&](auto& p) { return name.ends_with(p.extension); });
  return found == packings.end() ? nullptr : found;
}

const Packing* packing_by_content(const std::string& path) {
  // Any bytes can be tokens, so a token file is compressed only if its name says so.
  if (lower_case(path).ends_with(".bin")) return nullptr;
  const std::string head = first_bytes(path, 4);
  const auto* found = std::ranges::find_if(packings, [&](auto& p) { return head.starts_with(p.signature); });
  return found == packings.end() ? nullptr : found;
}

/// Arrow's streams borrow their codec.
arrow::util::Codec* codec_of(const Packing& packing) {
  static const auto gzip = must(arrow::util::Codec::Create(arrow::Compression::GZIP));
  static const auto zstd = must(arrow::util::Codec::Create(arrow::Compression::ZSTD));
  return (packing.codec == arrow::Compression::GZIP ? gzip : zstd).get();
}

}  // namespace

std::optional<Format> format_named(std::string_view name) {
  static const std::map<std::string, Format> formats{
      {"parquet", Format::Parquet}, {"pq", Format::Parquet},       {"csv", Format::Csv},
      {"tsv", Format::Tsv},         {"tab", Format::Tsv},          {"jsonl", Format::JsonLines},
      {"json", Format::JsonLines},  {"ndjson", Format::JsonLines}, {"txt", Format::Text},
      {"text", Format::Text},       {"md", Format::Text},          {"bin", Format::Tokens},
      {"tokens", Format::Tokens},   {"arrow", Format::Arrow},      {"arrows", Format::Arrow},
      {"feather", Format::Arrow},   {"ipc", Format::Arrow}};
  const auto found = formats.find(lower_case(name));
  return found == formats.end() ? std::nullopt : std::optional{found->second};
}

std::optional<Format> format_of(std::string_view path) {
  if (const Packing* packing = packing_by_name(path)) path.remove_suffix(packing->extension.size());
  const std::size_t dot = path.rfind('.');
  return dot == std::string_view::npos ? std::nullopt : format_named(path.substr(dot + 1));
}

bool is_compressed(const std::string& path) { return packing_by_content(path) != nullptr; }

std::shared_ptr<arrow::io::InputStream> open_unpacked(const std::string& path) {
  const Packing* packing = packing_by_content(path);
  if (packing == nullptr) return open_input(path);
  return must(arrow::io::CompressedInputStream::Make(codec_of(*packing), open_input(path)), path);
}

std::shared_ptr<arrow::io::RandomAccessFile> open_from(const std::string& path, std::uint64_t offset) {
  auto file = open_input(path);
  must(file->Seek(static_cast<std::int64_t>(offset)), path);
  return file;
}

std::int64_t unpacked_size(const std::string& path, std::int64_t most_gibibytes) {
  const auto stream = open_unpacked(path);
  std::vector<char> piece(std::size_t{1} << 16U);
  std::int64_t size = 0;
  while (const std::int64_t count = must(stream->Read(std::ssize(piece), piece.data()), path)) {
    size += count;
    if (size > most_gibibytes << 30U) {
      throw LimitExceeded{path + " unpacks to more than the limit of " + std::to_string(most_gibibytes) +
                          " GiB; unpack it first"};
    }
  }
  return size;
}

std::shared_ptr<arrow::io::RandomAccessFile> open_seekable(const std::string& path) {
  if (!is_compressed(path)) return open_input(path);
  constexpr std::int64_t small = std::int64_t{16} << 20U;
  std::shared_ptr<arrow::Buffer> bytes = must(open_unpacked(path)->Read(small), path);
  if (bytes->size() == small) bytes = must(open_unpacked(path)->Read(unpacked_size(path, 1)), path);
  return std::make_shared<arrow::io::BufferReader>(std::move(bytes));
}

std::shared_ptr<arrow::io::OutputStream> packed_as_named(const std::shared_ptr<arrow::io::OutputStream>& file,
                                                         const std::string& path) {
  const Packing* packing = packing_by_name(path);
  if (packing == nullptr) return file;
  return must(arrow::io::CompressedOutputStream::Make(codec_of(*packing), file), path);
}

std::string lower_case(std::string_view text) { return arrow::internal::AsciiToLower(text); }

std::string_view without_padding(std::string_view text) {
  constexpr std::string_view no_break = "\u00A0";
  while (!text.empty()) {
    if (text.front() == ' ' || text.front() == '\t') {
      text.remove_prefix(1);
    } else if (text.back() == ' ' || text.back() == '\t') {
      text.remove_suffix(1);
    } else if (text.front() == no_break.front() && text.starts_with(no_break)) {
      text.remove_prefix(no_break.size());
    } else if (text.back() == no_break.back() && text.ends_with(no_break)) {
      text.remove_suffix(no_break.size());
    } else {
      break;
    }
  }
  return text;
}

}  // namespace troupe::datasets
