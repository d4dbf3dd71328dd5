#include "data_options.hpp"

#include "data_command.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

namespace troupe::cli {

DataOptions::DataOptions(Options& parser) {
  parser.positional("FILE", files,
                    "Files, folders, globs or s3:// paths, joined in sorted order; - is standard input");
  reading_.add_to(parser);
  steps_.add_to(parser);
  parser.optional("--memory", memory_, "The memory budget, in MiB")
      .flag("--stats", stats_, "Print each stage's figures on standard error");
}

datasets::Dataset DataOptions::read() {
  const datasets::ReadOptions options = reading_.read_options();
  datasets::ExecutionOptions execution{.progress = isatty(STDERR_FILENO) != 0};
  if (memory_)
    execution.memory_budget = std::min<std::uint64_t>(parse_count("--memory", *memory_), UINT32_MAX) << 20U;
  if (std::ranges::count(files, "-") > 1) throw InvalidArgument{"standard input can be read only once"};
  if (const auto dash = std::ranges::find(files, "-"); dash != files.end()) *dash = input_.emplace().path();
  runtime_ = start(data_code(), {.log = [this](const LogRecord& record) { print_log(record); }});
  return datasets::Dataset::read(*runtime_, files, options).with(execution);
}

// A command may pass over its files more than once, and each pass gives its warnings.
void DataOptions::print_log(const LogRecord& record) {
  if (record.kind == LogRecord::Kind::Warning && !warnings_.insert(record.text).second) return;
  fmt::print(stderr, "({}) {}\n", record.source, input_ ? input_->without_path(record.text) : record.text);
}

void DataOptions::with_rows(const std::function<void(datasets::Dataset&)>& run) try {
  steps_.check();
  const datasets::Dataset rows = read();
  datasets::Dataset dataset = steps_.applied_to(rows);
  try {
    run(dataset);
  } catch (const InvalidArgument&) {
    // A step may need a column, or a type, that the first rows lack. Finding those costs a pass over the
    // files.
    if (steps_ == DataSteps{}) throw;
    dataset = steps_.applied_to(rows.settle());
    run(dataset);
  }
  const datasets::Stats stats = dataset.stats();
  if (stats_) fmt::print(stderr, "{}", stats.to_string());
  if (stats.skipped_rows() > 0) fmt::print(stderr, "Skipped {} bad row(s).\n", stats.skipped_rows());
} catch (const Error& error) {
  if (!input_) throw;
  Error{error.code(), input_->without_path(error.what())}.raise();
}

}  // namespace troupe::cli
