#pragma once

#include <troupe/actors/runtime.hpp>
#include <troupe/datasets/dataset.hpp>

#include "read_flags.hpp"

namespace troupe::cli {

/// What every `troupe data` command takes: its files, and how to read them.
class DataOptions {
 public:
  explicit DataOptions(Options& parser);

  /// Starts or joins a cluster, which lives as long as this does.
  [[nodiscard]] datasets::Dataset open();
  /// Says how many bad rows a run skipped, and prints its stats if they were asked for.
  void report(const datasets::Dataset& dataset) const;

  std::vector<std::string> files;

 private:
  ReadFlags reading_;
  std::optional<std::string> memory_;
  bool stats_ = false;
  std::optional<Runtime> runtime_;
};

}  // namespace troupe::cli
