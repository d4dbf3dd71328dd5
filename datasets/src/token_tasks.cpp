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

Block decode_part(Context& context, const Part& part, const ReadOptions& options) {
  const SteadyObjects steady{part.path};
  // All of such a file is kept, so one past the limit is refused before it takes any memory.
  if ((part.format == Format::Text || part.format == Format::Tokens) && is_compressed(part.path))
    unpacked_size(part.path, longest_undivided_text >> 30U);
  load_kernels();
  std::string text;
  std::vector<std::int32_t> tokens;
  const auto take_in = [&](const Batch& batch, std::uint64_t /*skipped*/) {
    if (batch->num_rows() == 0) return;
    if (part.format == Format::Tokens) {
      const auto append = [&](const auto* ids) { tokens.insert(tokens.end(), ids, ids + batch->num_rows()); };
      if (part.layout.token_bytes == 2) append(batch->column_data(0)->GetValues<std::uint16_t>(1));
      if (part.layout.token_bytes == 4) append(batch->column_data(0)->GetValues<std::int32_t>(1));
      return;
    }
    if (batch->num_columns() == 0) {
      throw InvalidArgument{
          fmt::format("{} has no column \"{}\"; name the one that holds the text with data.text_column, "
                      "or set data.chat_format and data.columns for rows of prompts and answers",
                      part.path, options.columns[0])};
    }
    const auto rows = std::static_pointer_cast<arrow::StringArray>(to_text(batch->column(0)));
    if (text.size() + rows->total_values_length() > longest_undivided_text) {
      throw LimitExceeded{part.path + " unpacks to more than the limit of 4 GiB; unpack or divide it first"};
    }
    for (const auto row : *rows) {
      if (row && !row->empty()) text.append(*row).push_back('\n');
    }
  };
  const Reading reading{part, options, nullptr, take_in,
                        [&](const std::string& warning) { context.warn(warning); }};
  if (part.format == Format::Text) {
    RecordChunks chunks{reading};
    while (const auto chunk = chunks.next()) text += *chunk;
  } else {
    read_part(reading);
  }
  return part.format == Format::Tokens ? token_block(tokens) : text_block(text);
}

}  // namespace troupe::datasets
