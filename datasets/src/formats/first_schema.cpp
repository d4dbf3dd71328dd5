// What is known of the columns of some files before they are read.

#include <troupe/runtime/error.hpp>

#include "formats/inputs.hpp"
#include "formats/manifest.hpp"
#include "formats/paths.hpp"
#include "formats/source.hpp"
#include "formats/type_names.hpp"
#include "types.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

namespace troupe::datasets {
namespace {

/// The wanted columns of a file in a format that `has_schema`.
Schema own_schema(const Reading& reading) {
  const FileFragment& file = reading.fragment;
  const SteadyObjects steady{file.path};
  arrow::FieldVector fields =
      (file.format == Format::Parquet ? parquet_schema : arrow_schema)(file.path)->fields();
  std::erase_if(fields, [&](const auto& field) { return !reading.wants(field->name()); });
  Schema schema = arrow::schema(fields);
  for (const Field& field : fields) {
    if (schema->GetFieldIndex(field->name()) < 0)
      throw InvalidData{fmt::format("{} has two columns called \"{}\"", file.path, field->name())};
  }
  return schema;
}

Schema wanted_schema(const Reading& reading) {
  return as_asked(empty_batch(own_schema(reading)), reading)->schema();
}

/// Gives each file that a manifest lists the folder of that manifest. One write gives all its files the same
/// columns.
std::map<std::string, std::string> folders_of_listed_files(const ReadOptions& options) {
  std::map<std::string, std::string> folders;
  for (const std::string& folder : std::views::keys(options.partitions)) {
    if (kind_of_path(folder + manifest_name) != PathKind::File) continue;
    const Manifest manifest = committed_manifest(folder, {manifest_name}).value_or(Manifest{});
    for (const std::string& file : manifest.files) folders[folder + file] = folder;
  }
  return folders;
}

/// Of the first 64 KiB. A bad row there is left for the real reading to report or count.
Schema first_rows_schema(const FileFragment& file, ReadOptions options, const Schema& min_schema,
                         TypeHistory& history) {
  struct Enough : std::exception {};
  options.block_bytes = 1U << 16U;
  options.skip_bad_rows = true;
  Schema schema;
  try {
    read_fragment({file, options, min_schema,
                   [&](const Batch& batch, std::uint64_t /*skipped*/) {
                     schema = batch->schema();
                     throw Enough{};
                   },
                   [](const std::string& /*warning*/) {},
                   [&](const TypeNote& note) { history.take_note(note, file.path); }});
  } catch (const Enough&) {
    return schema;
  }
  return nullptr;
}

/// A file with a schema says most about a column's type, and JSON, which has no times, says least.
int rank_as_witness(Format format) {
  if (has_schema(format)) return 0;
  return format == Format::JsonLines ? 2 : 1;
}

/// The columns of `schema`, in the order in which the files first have them.
Schema in_order_of_files(const Schema& schema, const std::map<std::size_t, std::vector<std::string>>& names) {
  arrow::FieldVector fields;
  std::set<std::string_view> placed;
  for (const auto& [file, own] : names) {
    for (const std::string& name : own) {
      if (placed.insert(name).second) fields.push_back(schema->GetFieldByName(name));
    }
  }
  return arrow::schema(fields);
}

/// Looks at each schema, and at the first rows of one file of each other format. It looks at more for as long
/// as `is_incomplete`.
Schema witnessed_schema(const std::vector<std::string>& files, const ReadOptions& options,
                        TypeHistory& history, const std::function<bool(const Schema&)>& is_incomplete) {
  std::vector<std::pair<std::size_t, Format>> witnesses;
  witnesses.reserve(files.size());
  for (const std::string& path : files)
    witnesses.emplace_back(witnesses.size(), format_to_read(path, options));
  std::ranges::sort(witnesses, {},
                    [](const auto& file) { return std::pair{rank_as_witness(file.second), file.first}; });
  const bool only_json = are_all_json(files, options);
  Schema schema;
  std::set<Format> heard;
  std::map<std::size_t, std::vector<std::string>> names;
  for (const auto& [index, format] : witnesses) {
    const std::string& path = files[index];
    if (!has_schema(format) && heard.contains(format) && !is_incomplete(schema)) continue;
    const SteadyObjects steady{path};
    Schema own;
    if (has_schema(format)) {
      own = wanted_schema({FileFragment{path, format}, options});
      schema = history.widen_by(schema, own, path);
    } else {
      const FileFragment file = whole_file(path, options, only_json);
      TypeHistory unheard;
      own = first_rows_schema(file, options, nullptr, schema ? unheard : history);
      schema =
          history.widen_by(schema, schema ? first_rows_schema(file, options, schema, history) : own, path);
    }
    if (own && own->num_fields() > 0) heard.insert(format);
    if (own) names[index] = own->field_names();
  }
  return schema ? in_order_of_files(schema, names) : schema;
}

}  // namespace

Schema first_schema(const std::vector<std::string>& files, const ReadOptions& options) {
  TypeHistory silent;
  return first_schema(files, options, silent);
}

Schema first_schema(const std::vector<std::string>& files, const ReadOptions& options, TypeHistory& history) {
  std::vector<std::string> named = options.columns;
  if (named.empty()) std::ranges::copy(std::views::keys(options.types), std::back_inserter(named));
  Schema schema = witnessed_schema(files, options, history, [&](const Schema& so_far) {
    return std::ranges::any_of(named, [&](const std::string& name) { return !so_far->GetFieldByName(name); });
  });
  const auto is_missing = [&](const std::string& name) { return !schema->GetFieldByName(name); };
  if (schema && schema->num_fields() > many_columns) release_free_memory();
  // A column that is asked for and given a type is there from the start, even if the first rows lack it.
  for (const std::string& name : options.columns) {
    const auto given = options.types.find(name);
    if (given != options.types.end())
      schema = widen(schema, arrow::schema({arrow::field(name, type_named(given->second))}));
  }
  if (const auto lost = std::ranges::find_if(named, is_missing);
      lost != named.end() && options.columns.empty()) {
    throw InvalidArgument{
        fmt::format("a type is given for \"{}\", but the first rows have only the columns: {}", *lost,
                    fmt::join(schema->field_names(), ", "))};
  }
  return schema;
}

std::vector<StatedColumns> stated_columns(const std::vector<std::string>& files, const ReadOptions& options) {
  if (!std::ranges::all_of(files, [&](auto& path) { return has_schema(format_to_read(path, options)); }))
    return {};
  const std::map<std::string, std::string> folders = folders_of_listed_files(options);
  std::map<std::string, Schema> known;  // By the manifest's folder, or else by the file.
  std::vector<StatedColumns> columns;
  columns.reserve(files.size());
  for (const std::string& path : files) {
    const FileFragment file{path, format_to_read(path, options)};
    const Reading reading{file, options};
    const auto folder = folders.find(path);
    Schema& own = known[folder == folders.end() ? path : folder->second];
    if (!own) own = own_schema(reading);
    StatedColumns stated{own, as_asked(empty_batch(own), reading)->schema()};
    // Thousands of wide files then take the memory of one schema.
    if (!columns.empty() && same_columns(columns.back().own, own) &&
        same_columns(columns.back().as_read, stated.as_read)) {
      stated = columns.back();
      own = stated.own;
    }
    columns.push_back(std::move(stated));
  }
  return columns;
}

bool may_widen(const std::vector<std::string>& files, const ReadOptions& options) {
  Schema first;
  return std::ranges::any_of(files, [&](const std::string& path) {
    const FileFragment fragment{path, format_to_read(path, options)};
    if (is_table_text(fragment.format) || fragment.format == Format::JsonLines) return true;
    const Schema own =
        has_schema(fragment.format) ? wanted_schema({fragment, options}) : first_schema({path}, options);
    if (!first) first = own;
    return !own->Equals(*first);
  });
}

}  // namespace troupe::datasets
