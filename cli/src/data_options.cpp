#include "data_options.hpp"

#include "data_command.hpp"

#include <fmt/core.h>
#include <unistd.h>

namespace troupe::cli {

DataOptions::DataOptions(Options& parser) {
  parser.positional("FILE", files, "Files, folders or globs");
  reading_.add_to(parser);
  parser.optional("--memory", memory_, "The memory budget, in MiB")
      .flag("--stats", stats_, "Print each stage's figures on standard error");
}

datasets::Dataset DataOptions::open() {
  const datasets::ReadOptions options = reading_.read_options();
  datasets::ExecutionOptions execution{.progress = isatty(STDERR_FILENO) != 0};
  if (memory_)
    execution.memory_budget = std::min<std::uint64_t>(parse_count("--memory", *memory_), UINT32_MAX) << 20U;
  runtime_ = start(data_code());
  return datasets::Dataset::read(*runtime_, files, options).with(execution);
}

void DataOptions::report(const datasets::Dataset& dataset) const {
  const datasets::Stats stats = dataset.stats();
  if (stats_) fmt::print(stderr, "{}", stats.to_string());
  if (stats.skipped_rows() > 0) fmt::print(stderr, "Skipped {} bad row(s).\n", stats.skipped_rows());
}

}  // namespace troupe::cli
