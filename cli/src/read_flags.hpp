#pragma once

#include <troupe/datasets/options.hpp>

#include "options.hpp"

namespace troupe::cli {

/// The options that say how data files are read.
class ReadFlags {
 public:
  void add_to(Options& parser);

  [[nodiscard]] datasets::ReadOptions read_options() const;

  bool operator==(const ReadFlags&) const = default;

 private:
  [[nodiscard]] datasets::Dialect dialect() const;

  std::optional<std::string> format_;
  std::optional<std::string> columns_;
  std::optional<std::string> names_;
  std::optional<std::string> delimiter_;
  std::optional<std::string> quote_;
  std::optional<std::string> decimal_;
  std::optional<std::string> date_order_;
  std::optional<std::string> skip_lines_;
  std::optional<std::string> encoding_;
  std::vector<std::string> types_;
  std::vector<std::string> nulls_;
  bool path_columns_ = false;
  bool as_text_ = false;
  bool keep_spaces_ = false;
  bool skip_bad_rows_ = false;
};

/// The names in a list such as "id,price".
[[nodiscard]] std::vector<std::string> parse_names(const std::optional<std::string>& list);

/// Throws InvalidArgument, naming the option, for a format that there is not.
[[nodiscard]] std::optional<datasets::Format> parse_format(std::string_view option,
                                                           const std::optional<std::string>& name);

}  // namespace troupe::cli
