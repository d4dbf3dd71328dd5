#include "formats/inputs.hpp"

#include <troupe/runtime/error.hpp>

#include "formats/cells.hpp"
#include "formats/paths.hpp"
#include "formats/transcoder.hpp"

#include <arrow/util/uri.h>
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

namespace troupe::datasets {
namespace {

void check_read_options(const std::vector<std::string>& files, const ReadOptions& options) {
  const Dialect& dialect = options.dialect;
  if (options.block_bytes < 16 || options.block_bytes > 1U << 30U) {
    throw InvalidArgument{fmt::format("block_bytes is {}; it must be from 16 to 1 GiB", options.block_bytes)};
  }
  if (dialect.decimal && dialect.decimal != '.' && dialect.decimal != ',') {
    throw InvalidArgument{fmt::format("the decimal mark is '{}'; it must be '.' or ','", *dialect.decimal)};
  }
  if (std::string{'\n', '\r', '\0', dialect.quote.value_or('"')}.find(dialect.delimiter.value_or(',')) !=
      std::string::npos) {
    throw InvalidArgument{"the delimiter cannot be a line end or the quote"};
  }
  for (const auto& [column, type] : options.types) (void)type_named(type);
  if (!options.encoding.empty()) check_encoding(options.encoding);

  std::vector<Format> formats(files.size());
  std::ranges::transform(files, formats.begin(),
                         [&](const auto& file) { return format_to_read(file, options); });
  // These two also say how to read the strings of any format as a given type.
  const Dialect for_types{.decimal = dialect.decimal, .date_order = dialect.date_order};
  if (dialect != (options.types.empty() ? Dialect{} : for_types) &&
      std::ranges::none_of(formats, is_table_text))
    throw InvalidArgument{"a dialect is given, but no file is CSV or TSV"};
  if (!options.encoding.empty() && std::ranges::none_of(formats, is_text))
    throw InvalidArgument{"an encoding is given, but no file holds text"};
  if (options.token_type && std::ranges::count(formats, Format::Tokens) == 0)
    throw InvalidArgument{"a token type is given, but no file holds tokens"};
}

/// Spark and its kin keep their own books beside the data, such as _SUCCESS and _temporary/.
std::vector<std::string> data_names_in(const std::string& folder) {
  std::vector<std::string> names = names_in_folder(folder);
  std::erase_if(names, [](const std::string& name) {
    return name.starts_with('_') && !format_of(name) && name.find('=') == std::string::npos;
  });
  return names;
}

bool is_named_as_table(const std::string& path) {
  const Format format = format_of(path).value_or(Format::Text);
  return format != Format::Text && format != Format::Tokens;
}

bool is_paperwork(const std::string& path) {
  const std::string name = lower_case(std::filesystem::path{path}.stem().string());
  return (name == "readme" || name == "license" || name == "licence") && !is_named_as_table(path);
}

}  // namespace

Format format_to_read(const std::string& path, const ReadOptions& options) {
  if (const auto format = options.format ? options.format : format_of(path)) return *format;
  if (first_bytes(path, 4) == "PAR1") return Format::Parquet;
  throw InvalidArgument{
      path + ": its name does not tell its format; give --format parquet, csv, tsv, jsonl, text or tokens"};
}

std::vector<std::string> find_input(const std::vector<std::string>& paths, const ReadOptions& options) {
  if (paths.empty()) throw InvalidArgument{"no file is given to read"};
  std::vector<std::string> entries(paths.size());
  std::ranges::transform(paths, entries.begin(), absolute_path);
  const SteadyObjects steady;
  std::vector<std::string> files = list_files(entries, {kind_of_path, data_names_in});
  if (std::ranges::any_of(files, is_named_as_table)) {
    std::erase_if(files, [&](const auto& file) {
      return is_paperwork(file) && std::ranges::count(entries, file) == 0;
    });
  }
  for (const std::string& file : files) (void)open_input(file);  // Refuses pipes and unreadable files.
  check_read_options(files, options);
  return files;
}

std::vector<std::pair<std::string, std::string>> path_values(const std::string& path) {
  std::vector<std::pair<std::string, std::string>> values;
  for (const std::filesystem::path& folder : std::filesystem::path{path}.parent_path()) {
    const std::string_view name = folder.native();
    const std::size_t equals = name.find('=');
    if (equals == 0 || equals == std::string_view::npos) continue;
    const std::string value = arrow::util::UriUnescape(name.substr(equals + 1));
    values.emplace_back(arrow::util::UriUnescape(name.substr(0, equals)),
                        value == "__HIVE_DEFAULT_PARTITION__" ? "" : value);
  }
  return values;
}

}  // namespace troupe::datasets
