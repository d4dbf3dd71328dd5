#include "token_tasks.hpp"

#include "columns.hpp"
#include "formats/paths.hpp"
#include "formats/records.hpp"
#include "formats/source.hpp"

#include <fmt/core.h>

namespace troupe::datasets {

bool needs_decoding(const std::string& path) {
  const Format format = format_of(path).value_or(Format::Text);
  const std::string name = lower_case(path);
  return (format != Format::Text && format != Format::Tokens) || name.ends_with(".gz") ||
         name.ends_with(".zst");
}

Block decode_part(Context& context, const FileFragment& fragment, const ReadOptions& options) {
  const SteadyObjects steady{fragment.path};
  // All of such a file is kept, so one past the limit is refused before it takes any memory.
  if ((fragment.format == Format::Text || fragment.format == Format::Tokens) && is_compressed(fragment.path))
    unpacked_size(fragment.path, longest_undivided_text >> 30U);
  load_kernels();
  std::string text;
  std::vector<std::int32_t> tokens;
  const auto take_in = [&](const Batch& batch, std::uint64_t /*skipped*/) {
    if (batch->num_rows() == 0) return;
    if (fragment.format == Format::Tokens) {
      const auto append = [&](const auto* ids) { tokens.insert(tokens.end(), ids, ids + batch->num_rows()); };
      if (fragment.layout.token_bytes == 2) append(batch->column_data(0)->GetValues<std::uint16_t>(1));
      if (fragment.layout.token_bytes == 4) append(batch->column_data(0)->GetValues<std::int32_t>(1));
      return;
    }
    if (batch->num_columns() == 0) {
      throw InvalidArgument{
          fmt::format("{} has no column \"{}\"; name the one that holds the text with data.text_column, "
                      "or set data.chat_format and data.columns for rows of prompts and answers",
                      fragment.path, options.columns[0])};
    }
    const auto rows = std::static_pointer_cast<arrow::StringArray>(to_text(batch->column(0)));
    if (text.size() + rows->total_values_length() > longest_undivided_text) {
      throw LimitExceeded{fragment.path +
                          " unpacks to more than the limit of 4 GiB; unpack or divide it first"};
    }
    for (const auto row : *rows) {
      if (row && !row->empty()) text.append(*row).push_back('\n');
    }
  };
  const Reading reading{fragment, options, nullptr, take_in,
                        [&](const std::string& warning) { context.warn(warning); }};
  if (fragment.format == Format::Text) {
    RecordChunks chunks{reading};
    while (const auto chunk = chunks.next()) text += *chunk;
  } else {
    read_fragment(reading);
  }
  return fragment.format == Format::Tokens ? token_block(tokens) : text_block(text);
}

}  // namespace troupe::datasets
