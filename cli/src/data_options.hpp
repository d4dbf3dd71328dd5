#pragma once

#include <troupe/actors/runtime.hpp>
#include <troupe/datasets/dataset.hpp>

#include "data_steps.hpp"
#include "read_flags.hpp"
#include "standard_input.hpp"

#include <set>

namespace troupe::cli {

/// What every `troupe data` command takes: its files, how to read them, and what to do to their rows.
class DataOptions {
 public:
  explicit DataOptions(Options& parser);

  /// Starts or joins a cluster, which lives as long as this does.
  /// Gives `run` the rows, and then says what that run skipped, and its stats if they were asked for.
  void with_rows(const std::function<void(datasets::Dataset&)>& run);

  std::vector<std::string> files;

 private:
  [[nodiscard]] datasets::Dataset read();
  void print_log(const LogRecord& record);

  ReadFlags reading_;
  DataSteps steps_;
  std::optional<std::string> memory_;
  bool stats_ = false;
  std::optional<StandardInput> input_;
  std::set<std::string> warnings_;  ///< Those that have been printed.
  std::optional<Runtime> runtime_;
};

}  // namespace troupe::cli
