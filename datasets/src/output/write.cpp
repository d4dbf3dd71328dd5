// Dataset::write: to one file, to a folder of parts, or to standard output.

#include <troupe/datasets/dataset.hpp>

#include "formats/inputs.hpp"
#include "formats/paths.hpp"
#include "formats/type_names.hpp"
#include "formats/writer.hpp"
#include "operators/column_steps.hpp"
#include "output/parts_write.hpp"
#include "types.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace troupe::datasets {
namespace {

using detail::Execution;
using detail::Staging;
using detail::WriteProgress;

std::uint64_t write_file(Execution& execution, const std::string& path, const WriteOptions& options) {
  for (Schema schema;;) {
    std::optional<FileWriter> file;
    std::uint64_t rows = 0;
    const bool held = run_in_one_schema(execution, schema, [&](const detail::Segment& segment) {
      if (!file) file.emplace(path, schema, options);
      file->write(widen_exactly(segment.ref.load(), schema));
      rows = segment.end_row();
    });
    if (!held && path == standard_output) throw InvalidData{"the input changed while it was being written"};
    if (!held || !file) continue;
    for (const std::string& warning : file->finish()) execution.warn(warning);
    return rows;
  }
}

WriteOptions with_format(const std::string& destination, WriteOptions options) {
  const bool is_stream = destination == standard_output;
  const std::optional<Format> named = format_of(std::filesystem::path{destination}.filename().string());
  if (named && options.format && named != options.format)
    throw InvalidArgument{destination + " has the extension of another format than the one asked for"};
  if (!named) refuse_other_formats(destination);
  if ((named || is_stream) && !options.partition_by.empty())
    throw InvalidArgument{"a write by partition makes a folder, and " + destination + " names none"};
  if (is_stream && options.resume) throw InvalidArgument{"a write to standard output cannot be resumed"};
  options.format = options.format.value_or(named.value_or(is_stream ? Format::JsonLines : Format::Parquet));
  std::ignore = written_extension(*options.format);
  return options;
}

/// Sorted by their partitions, the rows make few files: one for each partition and each stretch of this size.
detail::Plan sorted_for_partitions(const detail::Plan& input, const std::vector<std::string>& columns) {
  constexpr std::uint64_t stretch_bytes = std::uint64_t{64} << 20U;
  detail::require_distinct("partition_by", columns);
  return {.kind = detail::Operator::Sort,
          .inputs = {input},
          .number = stretch_bytes,
          .keys = detail::ascending(columns)};
}

/// The plan with `keep_json`, if it is a read that lacks that, and no function or expression sees its values.
std::optional<detail::Plan> keeping_json(detail::Plan plan) {
  const auto sees_values = [](const detail::Step& step) {
    return !step.columns || !step.filter.empty() ||
           (step.function == detail::built_in_name<detail::set_column>() && !step.columns->used.empty());
  };
  const auto has_no_json = [&](const std::string& file) {
    return is_table_text(format_to_read(file, plan.read));
  };
  if (plan.kind != detail::Operator::Read || plan.read.keep_json ||
      std::ranges::any_of(plan.chain.steps, sees_values) || std::ranges::all_of(plan.files, has_no_json))
    return std::nullopt;
  plan.read.keep_json = true;
  plan.min_schema.clear();
  plan.settled = false;
  return plan;
}

Manifest manifest_of(const WriteProgress& progress, std::vector<std::string> files,
                     const WriteOptions& options) {
  Manifest manifest{progress.rows, std::move(files), {}, progress.input, progress.plan};
  const Schema schema = unpack_schema(progress.schema);
  for (const std::string& column : options.partition_by)
    manifest.partition_types[column] = name_of_type(type_in(schema, column)).value_or("string");
  return manifest;
}

std::vector<std::string> finished_parts(const Staging& staging, const WriteProgress& progress) {
  std::vector<std::string> parts = staging.parts(progress.tag);
  if (parts.size() == progress.files) return parts;
  throw IoError{fmt::format("{} holds {} of the {} files that were written; is another run writing there?",
                            staging.folder(), parts.size(), progress.files)};
}

/// For a resumed write whose destination is there. The earlier run may have been killed just as it finished.
std::uint64_t rows_if_complete(const Context& context, const std::string& destination,
                               const WriteProgress& now) {
  const bool is_folder = kind_of_path(destination) == PathKind::Folder;
  auto manifest = is_folder ? committed_manifest(destination, names_in_folder(destination)) : std::nullopt;
  if (!manifest) manifest = detail::receipt_on(destination);
  if (!manifest) {
    throw AlreadyExists{
        destination +
        " already exists, and nothing shows what it was written from; remove it, or choose another name"};
  }
  require_same_write(now, manifest->input, manifest->plan, destination);
  Staging::tidy_after(destination);
  context.warn(destination + " is complete already, so nothing is written");
  return manifest->rows;
}

}  // namespace

std::uint64_t Dataset::write(const std::string& path, const WriteOptions& options) const {
  if (std::optional<detail::Plan> read = keeping_json(*plan_)) {
    Dataset conversion = *this;
    conversion.plan_ = std::make_shared<const detail::Plan>(std::move(*read));
    return conversion.write(path, options);
  }
  if (path == standard_output) {
    const WriteOptions chosen = with_format(path, options);
    // What has been written cannot be taken back, so the types must be final from the first row.
    const Dataset settled = plan_->keeps_types_of_read() ? settle() : materialize();
    Execution execution{
        context_, *settled.plan_, options_,
        settled.plan_->kind == detail::Operator::Blocks ? settled.shared_stats_ : shared_stats_};
    return write_file(execution, path, chosen);
  }
  const bool is_file = format_of(std::filesystem::path{path}.filename().string()).has_value();
  const WriteOptions chosen = with_format(path, options);
  std::string destination = absolute_path(path);
  while (destination.size() > 1 && destination.ends_with('/')) destination.pop_back();
  const auto shape = is_file ? Staging::Shape::File : Staging::Shape::Folder;
  WriteProgress progress = detail::new_progress(*plan_, chosen);
  if (options.resume && Staging::is_taken(destination))
    return rows_if_complete(context_, destination, progress);
  Staging staging{destination, shape, options.resume};
  if (!options.resume && staging.has_progress())
    context_.warn(
        "an earlier write to this path did not finish; this one starts afresh, since --resume is not given");
  if (is_file && !options.resume) {
    Execution execution{context_, *plan_, options_, shared_stats_};
    progress.rows = write_file(execution, staging.draft(), chosen);
    attach_receipt(staging.draft(), progress);
    staging.publish_draft();
    return progress.rows;
  }

  detail::Plan plan =
      options.partition_by.empty() ? plan_->fusable() : sorted_for_partitions(*plan_, options.partition_by);
  // One file has no parts to go on from, so its rows are first written as Arrow files.
  plan.chain.sink = {staging.folder(),
                     is_file ? WriteOptions{.format = Format::Arrow, .resume = true} : chosen};
  Execution execution{context_, std::move(plan), options_, shared_stats_};
  progress = write_parts(execution, staging, std::move(progress));
  std::vector<std::string> parts = finished_parts(staging, progress);
  if (is_file) {
    for (std::string& part : parts) part.insert(0, staging.parts_folder(progress.tag) + '/');
    Execution joining{context_,
                      {.kind = detail::Operator::Read, .files = parts, .read = {.keep_json = true}},
                      options_,
                      std::make_shared<detail::SharedStats>()};
    write_file(joining, staging.draft(), chosen);
    attach_receipt(staging.draft(), progress);
    staging.publish_draft();
    return progress.rows;
  }
  attach_receipt(staging.parts_folder(progress.tag), progress);
  // A plain local folder holds its parts alone, for programs that take every file in it.
  const bool has_manifest = is_remote(destination) || options.resume || !options.partition_by.empty();
  std::optional<Manifest> manifest;
  if (has_manifest) manifest = manifest_of(progress, parts, chosen);
  staging.publish_parts(progress.tag, manifest);
  return progress.rows;
}

}  // namespace troupe::datasets
