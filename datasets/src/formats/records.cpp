#include "formats/records.hpp"

#include <troupe/runtime/error.hpp>

#include "columns.hpp"
#include "formats/byte_finder.hpp"
#include "formats/paths.hpp"

#include <arrow/io/transform.h>
#include <fmt/core.h>

#include <algorithm>

namespace troupe::datasets {
namespace {

constexpr std::size_t nowhere = std::string_view::npos;

/// A quote counts only at the start of a field.
bool opens_field(std::string_view text, std::size_t at, const Layout& layout) {
  if (at == 0 || text[at - 1] == layout.delimiter || text[at - 1] == '\n' || text[at - 1] == '\r')
    return true;
  return text.substr(0, at) == utf8_mark ||
         (layout.spaced && at > 1 && text[at - 1] == ' ' && text[at - 2] == layout.delimiter);
}

/// How many bytes there are up to the end of the last whole record. `text` starts a record, unless it starts
/// `within_quotes`.
std::size_t whole_records_size(std::string_view text, const Layout& layout, bool within_quotes = false) {
  // A "\r" that ends the text may be half of a line end.
  if (text.ends_with('\r')) text.remove_suffix(1);
  if (layout.quote == '\0' || text.find(layout.quote) == nowhere)
    return within_quotes ? 0 : text.find_last_of("\r\n") + 1;
  ByteFinder marks{text, {layout.quote, layout.quote, '\n', '\r'}};
  std::size_t whole = 0;
  std::size_t after_quote = nowhere;  // A quote straight after a closing one goes on with the field.
  for (std::size_t at = marks.next(); at < text.size(); at = marks.next()) {
    if (text[at] != layout.quote) {
      if (!within_quotes) whole = at + 1;
    } else if (within_quotes) {
      within_quotes = false;
      after_quote = at + 1;
    } else {
      within_quotes = at == after_quote || opens_field(text, at, layout);
    }
  }
  return whole;
}

std::shared_ptr<arrow::Buffer> bytes_at(const std::string& path, std::uint64_t offset, std::uint64_t most) {
  const auto file = open_from(path, offset);
  const auto size = static_cast<std::uint64_t>(must(file->GetSize(), path));
  return must(file->Read(static_cast<std::int64_t>(std::min(most, size - std::min(size, offset)))), path);
}

/// The end of the last whole record before `end`, if the last few KiB alone show it. A line end there is
/// either within quotes or not. If both readings lead to the same place, it does not matter which is right.
std::optional<std::uint64_t> evident_record_cut(const FileFragment& file, std::uint64_t begin,
                                                std::uint64_t end) {
  const std::uint64_t from = end - std::min<std::uint64_t>(end - begin, 16384);
  const auto bytes = bytes_at(file.path, from, end - from);
  const std::string_view tail{*bytes};
  const std::size_t line_end = tail.find('\n');
  if (tail.size() < end - from || line_end == nowhere) return std::nullopt;
  const std::size_t whole = whole_records_size(tail.substr(line_end), file.layout);
  if (whole != whole_records_size(tail.substr(line_end), file.layout, true)) return std::nullopt;
  return from + line_end + whole;
}

/// Counts "\n", "\r\n" and "\r".
std::uint64_t count_line_ends(std::string_view text) {
  std::uint64_t lines = std::ranges::count(text, '\n');
  for (std::size_t at = 0; (at = text.find('\r', at)) != nowhere;)
    lines += text.substr(++at).starts_with('\n') ? 0 : 1;
  return lines;
}

std::uint64_t lines_before(const std::string& path, std::uint64_t end) {
  constexpr std::uint64_t stride = 1U << 20U;
  std::uint64_t lines = 0;
  char previous = '\0';
  for (std::uint64_t offset = 0; offset < end; offset += stride) {
    const auto bytes = bytes_at(path, offset, std::min(stride, end - offset));
    for (const char byte : std::string_view{*bytes}) {
      lines += byte == '\r' || (byte == '\n' && previous != '\r') ? 1 : 0;
      previous = byte;
    }
  }
  return lines;
}

/// Unpacked, and turned into UTF-8 if the user has named its encoding.
std::shared_ptr<arrow::io::InputStream> open_text(const FileFragment& file) {
  if (file.encoding.empty()) return open_unpacked(file.path);
  using Bytes = std::shared_ptr<arrow::Buffer>;
  auto convert = [transcoder = Transcoder{file.encoding}, name = file.encoding,
                  line = std::int64_t{1}](const Bytes& bytes) mutable -> arrow::Result<Bytes> {
    std::string text;
    const bool is_valid = transcoder.append(std::string_view{*bytes}, bytes->size() == 0, text);
    line += std::ranges::count(text, '\n');
    if (!is_valid) return arrow::Status::Invalid("line ", line, " is not in the encoding ", name);
    return arrow::Buffer::FromString(std::move(text));
  };
  return std::make_shared<arrow::io::TransformInputStream>(open_unpacked(file.path), std::move(convert));
}

[[noreturn]] void refuse_long_record(const std::string& place) {
  throw LimitExceeded{
      fmt::format("{}: a row is past the limit of {} MiB, or has a quote that is never closed", place,
                  longest_record >> 20U)};
}

}  // namespace

std::uint64_t next_record_cut(const FileFragment& file, std::uint64_t begin, std::uint64_t bytes) {
  if (file.layout.quote != '\0') {
    if (const auto cut = evident_record_cut(file, begin, begin + bytes)) return *cut;
  }
  // Without quotes any line end will do, so only the last stretch needs reading.
  const std::uint64_t from =
      file.layout.quote == '\0' ? begin + bytes - std::min<std::uint64_t>(bytes, 4096) : begin;
  for (std::uint64_t size = begin + bytes - from; size <= 2 * std::max(bytes, longest_record); size *= 2) {
    const auto text = bytes_at(file.path, from, size);
    if (std::cmp_less(text->size(), size)) return FileFragment::to_the_end;
    if (const std::size_t whole = whole_records_size(std::string_view{*text}, file.layout))
      return from + whole;
  }
  refuse_long_record(fmt::format("{}, line {}", file.path, lines_before(file.path, from) + 1));
}

RecordChunks::RecordChunks(FileFragment fragment, std::uint64_t chunk_bytes)
    : fragment_{std::move(fragment)},
      chunk_bytes_{chunk_bytes},
      bytes_left_{fragment_.end - fragment_.begin} {
  if (fragment_.begin > 0) {
    stream_ = open_from(fragment_.path, fragment_.begin);
    return;
  }
  encoding_ =
      encoding_of(fragment_.path, std::string_view{*must(open_text(fragment_)->Read(4096), fragment_.path)});
  if (encoding_.is_wide()) transcoder_.emplace(std::string{encoding_.wide_name});
  stream_ = open_text(fragment_);
  must(stream_->Advance(std::ssize(encoding_.mark)), fragment_.path);
  bytes_left_ -= encoding_.mark.size();
}

RecordChunks::RecordChunks(const Reading& reading, LineEnds line_ends)
    : RecordChunks{reading.fragment, reading.options.block_bytes} {
  line_ends_ = line_ends;
  warn_ = reading.warn;
}

std::string_view RecordChunks::read_more() {
  const bool has_end = fragment_.end != FileFragment::to_the_end;
  const std::uint64_t wanted = has_end ? bytes_left_ : std::max(chunk_bytes_, gathered_.size() / 2);
  last_read_ = must(stream_->Read(static_cast<std::int64_t>(wanted)), fragment_.path);
  const std::string_view bytes{*last_read_};
  exhausted_ = has_end || bytes.size() < wanted;
  if (!transcoder_) return exhausted_ && gathered_.empty() ? bytes : gathered_.append(bytes);
  if (!transcoder_->append(bytes, exhausted_, gathered_))
    refuse_wide_text(fragment_.path, encoding_, *transcoder_);
  return gathered_;
}

std::size_t RecordChunks::chunk_size(std::string_view bytes) const {
  if (!fragment_.layout.json_list)
    return whole_records_size(bytes.substr(0, bytes.size() - 1), fragment_.layout);
  const auto ends_character = [](char byte) {
    return static_cast<unsigned char>(byte) < 0x80 && byte != '\r';
  };
  return bytes.rend() - std::ranges::find_if(bytes.rbegin(), bytes.rend(), ends_character);
}

std::optional<std::string_view> RecordChunks::next() {
  if (exhausted_) return std::nullopt;
  lines_passed_ += count_line_ends(std::exchange(chunk_, {}));
  gathered_.erase(0, taken_);
  do {
    if (gathered_.size() > longest_record) refuse_long_record(place_of(0));
    const std::string_view bytes = read_more();
    taken_ = exhausted_ ? bytes.size() : chunk_size(bytes);
    chunk_ = bytes.substr(0, taken_);
  } while (!exhausted_ && taken_ == 0);
  if (is_decoded(chunk_, line_ends_)) return chunk_;

  decoded_ = decode_text(fragment_.path, chunk_, line_ends_);
  chunk_ = decoded_.content;
  if (decoded_.legacy_bytes > 0 && warn_) {
    std::exchange(warn_, nullptr)(
        fragment_.path + " is not all UTF-8; the rest was read as Windows-1252, which --encoding settles");
  }
  return chunk_;
}

std::string RecordChunks::place_of(std::size_t offset) const {
  const std::uint64_t within = count_line_ends(chunk_.substr(0, offset));
  return fmt::format("{}, line {}", fragment_.path,
                     lines_before(fragment_.path, fragment_.begin) + lines_passed_ + within + 1);
}

}  // namespace troupe::datasets
