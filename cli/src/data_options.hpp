#pragma once

#include <troupe/actors/runtime.hpp>
#include <troupe/datasets/dataset.hpp>

#include "options.hpp"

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
  [[nodiscard]] datasets::Dialect dialect() const;
  [[nodiscard]] datasets::ReadOptions read_options() const;

  std::optional<std::string> format_;
  std::optional<std::string> columns_;
  std::optional<std::string> names_;
  std::optional<std::string> delimiter_;
  std::optional<std::string> quote_;
  std::optional<std::string> decimal_;
  std::optional<std::string> date_order_;
  std::optional<std::string> skip_lines_;
  std::optional<std::string> memory_;
  std::optional<std::string> encoding_;
  std::vector<std::string> types_;
  std::vector<std::string> nulls_;
  bool path_columns_ = false;
  bool as_text_ = false;
  bool skip_bad_rows_ = false;
  bool stats_ = false;
  std::optional<Runtime> runtime_;
};

/// Throws InvalidArgument, naming the option, for a format that there is not.
[[nodiscard]] std::optional<datasets::Format> parse_format(std::string_view option,
                                                           const std::optional<std::string>& name);

}  // namespace troupe::cli
