#include "formats/inputs.hpp"

#include <troupe/runtime/error.hpp>

#include "formats/fragment.hpp"
#include "formats/manifest.hpp"
#include "formats/paths.hpp"
#include "formats/type_names.hpp"
#include "text_decoder.hpp"

#include <arrow/util/uri.h>
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

namespace troupe::datasets {
namespace {

constexpr std::string_view null_partition = "__HIVE_DEFAULT_PARTITION__";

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
  if (!options.encoding.empty()) std::ignore = Transcoder{options.encoding};

  std::vector<Format> formats(files.size());
  std::ranges::transform(files, formats.begin(),
                         [&](const auto& file) { return format_to_read(file, options); });
  Dialect for_any_format{.nulls = dialect.nulls, .keep_spaces = dialect.keep_spaces};
  if (!options.types.empty()) {  // These two also say how to read the strings of any format as a given type.
    for_any_format.decimal = dialect.decimal;
    for_any_format.date_order = dialect.date_order;
  }
  if (dialect != for_any_format && std::ranges::none_of(formats, is_table_text))
    throw InvalidArgument{"a dialect is given, but no file is CSV or TSV"};
  if (!options.encoding.empty() && std::ranges::none_of(formats, is_text))
    throw InvalidArgument{"an encoding is given, but no file holds text"};
  if (options.token_type && std::ranges::count(formats, Format::Tokens) == 0)
    throw InvalidArgument{"a token type is given, but no file holds tokens"};
}

/// Spark and its kin keep their own books beside the data, such as _SUCCESS and _temporary/.
std::vector<std::string> data_names_in(const std::string& folder, ReadOptions& options,
                                       std::map<std::string, Manifest>& manifests) {
  std::vector<std::string> names = names_in_folder(folder);
  if (const std::optional<Manifest> manifest = committed_manifest(folder, names)) {
    const std::string start = folder.ends_with('/') ? folder : folder + '/';
    if (!manifest->partition_types.empty()) options.partitions.try_emplace(start, manifest->partition_types);
    if (is_remote(folder)) manifests[start] = *manifest;
  }
  std::erase_if(names, [](const std::string& name) {
    return name.starts_with('_') && !format_of(name) && name.find('=') == std::string::npos;
  });
  return names;
}

/// A task that was given up for dead may have left a part in an object store, even after the manifest.
bool is_uncommitted(const std::string& file, const std::map<std::string, Manifest>& manifests) {
  return file.substr(file.rfind('/') + 1).starts_with("part-") &&
         std::ranges::any_of(manifests, [&](const auto& entry) {
           const auto& [folder, manifest] = entry;
           return file.starts_with(folder) &&
                  !std::ranges::binary_search(manifest.files, file.substr(folder.size()));
         });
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
  const std::string head = first_bytes(path, std::ssize(arrow_file_mark));
  if (head.starts_with("{\"")) return Format::JsonLines;
  if (head.starts_with("PAR1")) return Format::Parquet;
  if (head == arrow_file_mark || head.starts_with(arrow_stream_mark)) return Format::Arrow;
  throw InvalidArgument{
      path +
      ": its name does not tell its format; give --format parquet, arrow, csv, tsv, jsonl, text or tokens"};
}

std::vector<std::string> find_input(const std::vector<std::string>& paths, ReadOptions& options) {
  if (paths.empty()) throw InvalidArgument{"no file is given to read"};
  std::vector<std::string> entries(paths.size());
  std::ranges::transform(paths, entries.begin(), absolute_path);
  const SteadyObjects steady;
  std::map<std::string, Manifest> manifests;
  std::vector<std::string> files = list_files(entries, {kind_of_path, [&](const std::string& folder) {
                                                          return data_names_in(folder, options, manifests);
                                                        }});
  std::erase_if(files, [&](const std::string& file) { return is_uncommitted(file, manifests); });
  if (files.empty()) throw NotFound{paths[0] + " holds none of the files that its manifest lists"};
  if (std::ranges::any_of(files, is_named_as_table)) {
    std::erase_if(files, [&](const auto& file) {
      return is_paperwork(file) && std::ranges::count(entries, file) == 0;
    });
  }
  for (const std::string& file : files) (void)open_input(file);  // Refuses pipes and unreadable files.
  check_read_options(files, options);
  return files;
}

std::vector<std::pair<std::string, std::optional<std::string>>> path_values(const std::string& path) {
  std::vector<std::pair<std::string, std::optional<std::string>>> values;
  for (const std::filesystem::path& folder : std::filesystem::path{path}.parent_path()) {
    const std::string_view name = folder.native();
    const std::size_t equals = name.find('=');
    if (equals == 0 || equals == std::string_view::npos) continue;
    const std::string_view value = name.substr(equals + 1);
    values.emplace_back(
        arrow::util::UriUnescape(name.substr(0, equals)),
        value == null_partition ? std::nullopt : std::optional{arrow::util::UriUnescape(value)});
  }
  return values;
}

std::string partition_folder(const std::string& column, std::optional<std::string_view> value) {
  std::string name = arrow::util::UriEscape(column);
  if (name.starts_with('.')) name.replace(0, 1, "%2E");  // Readers pass over a hidden folder.
  std::string text = value ? arrow::util::UriEscape(*value) : std::string{null_partition};
  if (value == null_partition) text.replace(0, 1, "%5F");
  return name + '=' + text;
}

}  // namespace troupe::datasets
