#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::detail {

struct Spawn {
  std::string executable;  ///< Without a slash, it is looked for on PATH.
  std::vector<std::string> arguments;
  std::vector<std::string> environment;
  std::string folder;              ///< Empty for the caller's.
  std::map<int, int> descriptors;  ///< The child's number to the caller's. It gets no others past 2.
  /// A session of its own keeps the terminal's Ctrl-C for the caller, which decides what ends.
  bool own_session = true;

  void set_variable(std::string_view name, std::string_view value);
  void unset_variable(std::string_view name);
  /// Puts `entry` first in a list such as PATH.
  void prepend_path(std::string_view name, const std::string& entry);
  [[nodiscard]] std::string variable(std::string_view name) const;
};

/// Starts a program with default signal handling, and returns its pid. If the program cannot be run, this
/// returns -1 and sets `errno`, so that the caller can say why in its own terms.
[[nodiscard]] pid_t start_process(const Spawn& spawn);

}  // namespace troupe::detail
