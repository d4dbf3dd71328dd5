#pragma once

#include <troupe/datasets/dataset.hpp>

#include "options.hpp"

namespace troupe::cli {

/// The options that filter, sort and reshape the rows of `troupe data`. They apply in one fixed order.
class DataSteps {
 public:
  void add_to(Options& parser);

  /// Throws InvalidArgument for an option that is wrong whatever the files hold.
  void check() const;
  [[nodiscard]] datasets::Dataset applied_to(datasets::Dataset rows) const;

  bool operator==(const DataSteps&) const = default;

 private:
  [[nodiscard]] std::vector<datasets::SortKey> sort_keys() const;
  [[nodiscard]] std::map<std::string, std::string> new_names() const;

  std::vector<std::string> with_;
  std::vector<std::string> filters_;
  std::optional<std::string> sort_;
  bool distinct_ = false;
  std::optional<std::string> distinct_by_;
  std::optional<std::string> select_;
  std::optional<std::string> drop_;
  std::vector<std::string> renames_;
};

}  // namespace troupe::cli
