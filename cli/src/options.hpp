#pragma once

#include "command.hpp"

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace troupe::cli {

/// A command's arguments and options, each bound to a variable that must outlive `parse`.
/// It keeps CLI11, which is slow to compile, in one file.
class Options {
 public:
  Options(const std::string& command, const std::string& description);
  Options(const Options&) = delete;
  Options& operator=(const Options&) = delete;
  ~Options();

  /// An argument, such as "CONFIG", or an option that must be given, such as "--shards".
  Options& required(const std::string& name, std::string& value, const std::string& help);
  Options& optional(const std::string& name, std::optional<std::string>& value, const std::string& help);
  Options& repeated(const std::string& name, std::vector<std::string>& values, const std::string& help);
  /// An option that takes one or more values, as in `--step 2 3` or `--step 2,3`.
  Options& several(const std::string& name, std::vector<std::string>& values, const std::string& help);
  /// One or more arguments, such as "FILE".
  Options& positional(const std::string& name, std::vector<std::string>& values, const std::string& help);
  Options& flag(const std::string& name, bool& value, const std::string& help);

  /// Returns false if there is no more to do, as when help has been printed. Throws InvalidArgument for a
  /// wrong call.
  [[nodiscard]] bool parse(Arguments arguments);

 private:
  std::unique_ptr<CLI::App> app_;
};

/// Each throws InvalidArgument, naming the option, unless all of `text` is such a number.
[[nodiscard]] std::uint64_t parse_count(std::string_view option, std::string_view text);
[[nodiscard]] double parse_number(std::string_view option, std::string_view text);

}  // namespace troupe::cli
