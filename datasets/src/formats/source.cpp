#include "formats/source.hpp"

#include <troupe/runtime/error.hpp>

#include "formats/cells.hpp"
#include "formats/inputs.hpp"
#include "formats/json_list.hpp"
#include "formats/paths.hpp"
#include "formats/records.hpp"
#include "formats/token_file.hpp"
#include "types.hpp"

#include <algorithm>

namespace troupe::datasets {
namespace {

void read_lines(const Reading& reading) {
  RecordChunks chunks{reading};
  while (const auto chunk = chunks.next()) {
    std::vector<std::string_view> lines;
    for_each_line(*chunk, [&](std::string_view line, std::size_t /*offset*/) {
      if (reading.options.keep_blank_lines || !trimmed(line).empty()) lines.push_back(line);
    });
    reading.emit(batch_of({"text"}, {text_cells(lines, true)}, std::ssize(lines)), 0);
  }
}

}  // namespace

bool are_all_json(const std::vector<std::string>& files, const ReadOptions& options) {
  return std::ranges::all_of(
      files, [&](const std::string& file) { return format_to_read(file, options) == Format::JsonLines; });
}

FileFragment whole_file(const std::string& path, const ReadOptions& options, bool only_json) {
  FileFragment fragment{path, format_to_read(path, options)};
  if (is_text(fragment.format)) fragment.encoding = options.encoding;
  if (is_table_text(fragment.format)) fragment.layout = csv_layout(fragment, options.dialect);
  if (fragment.format == Format::JsonLines)
    fragment.layout = {.json_list = holds_json_list(fragment), .beside_other_formats = !only_json};
  if (fragment.format == Format::Tokens) fragment.layout = token_layout(path, options.token_type);
  return fragment;
}

bool Reading::wants(const std::string& column) const {
  return options.columns.empty() || std::ranges::count(options.columns, column) > 0;
}

Batch Reading::wanted_columns(const Batch& batch) const {
  if (options.columns.empty()) return batch;
  std::vector<std::string> names = batch->schema()->field_names();
  std::erase_if(names, [&](const std::string& name) { return !wants(name); });
  return select_columns(batch, names);
}

void read_fragment(const Reading& reading) {
  const SteadyObjects steady{reading.fragment.path};
  Reading widening = reading;
  widening.emit = [&](const Batch& batch, std::uint64_t skipped) {
    const Batch own = as_asked(batch, reading);
    const Batch wide = widen_to(own, widening.min_schema);
    for (const Field& field : own->schema()->fields()) {
      if (wide != own && falls_to_text(field->type(), type_in(wide->schema(), field->name())))
        reading.note({TypeNote::OtherType, field->name(), field->type()->ToString()});
    }
    widening.min_schema = wide->schema();
    reading.emit(wide, skipped);
  };
  switch (reading.fragment.format) {
    case Format::Parquet:
      read_parquet(widening);
      break;
    case Format::Arrow:
      read_arrow(widening);
      break;
    case Format::Csv:
    case Format::Tsv:
      read_csv(widening);
      break;
    case Format::JsonLines:
      read_json_lines(widening);
      break;
    case Format::Text:
      read_lines(widening);
      break;
    case Format::Tokens:
      read_token_ids(widening);
      break;
  }
}

FragmentLister::FragmentLister(const std::vector<std::string>& files, ReadOptions options)
    : files_{files.begin(), files.end()},
      options_{std::move(options)},
      only_json_{are_all_json(files, options_)} {}

std::optional<FileFragment> FragmentLister::next() {
  const SteadyObjects steady{rest_ ? rest_->path : (files_.empty() ? "" : files_.front())};
  if (!rest_ && listed_.empty()) {
    if (files_.empty()) return std::nullopt;
    FileFragment file = whole_file(files_.front(), options_, only_json_);
    files_.pop_front();
    if (has_schema(file.format)) {
      const auto parts_of = file.format == Format::Parquet ? parquet_parts : arrow_parts;
      std::ranges::copy(parts_of(file.path, options_.block_bytes), std::back_inserter(listed_));
    } else if (is_compressed(file.path) || !file.encoding.empty() || file.layout.json_list ||
               (is_text(file.format) && encoding_of(file.path, first_bytes(file.path, 4096)).is_wide())) {
      return file;
    } else {
      rest_ = file;
    }
  }
  if (!rest_) {
    FileFragment fragment = std::move(listed_.front());
    listed_.pop_front();
    return fragment;
  }
  FileFragment fragment = *rest_;
  // Decoding never shrinks a preamble to less than a quarter, so this keeps it within the first fragment.
  const std::uint64_t unit = fragment.layout.token_bytes;
  const std::uint64_t bytes =
      options_.block_bytes / unit * unit + (fragment.begin == 0 ? 4 * fragment.layout.preamble_bytes : 0);
  if (std::cmp_less(fragment.begin + bytes, must(open_input(fragment.path)->GetSize(), fragment.path))) {
    fragment.end = fragment.format == Format::Tokens ? fragment.begin + bytes
                                                     : next_record_cut(fragment, fragment.begin, bytes);
  }
  rest_->begin = fragment.end;
  if (fragment.end == FileFragment::to_the_end) rest_.reset();
  return fragment;
}

}  // namespace troupe::datasets
