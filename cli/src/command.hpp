#pragma once

#include <span>
#include <string_view>

namespace troupe::cli {

inline constexpr int exit_failure = 1;
inline constexpr int exit_wrong_call = 2;

/// A command's name, followed by its arguments.
using Arguments = std::span<char* const>;

struct Command {
  std::string_view name;
  std::string_view summary;
  /// Returns the exit status. Throws InvalidArgument for a wrong call.
  int (*run)(Arguments arguments);
};

/// For a command that has read its arguments. If TROUPE_PARSE_ONLY is set, as the check of the docs sets it,
/// says that they are well formed and returns true: the command must then do nothing.
[[nodiscard]] bool stops_after_parsing();

/// Runs the command that `command_line`, as main() got it, names. Prints help when asked, and what a
/// command throws. Returns the exit status.
[[nodiscard]] int dispatch(std::span<const Command> commands, Arguments command_line);

/// Runs the one of `verbs` that follows `command`, as in `troupe job list`, or prints their help.
[[nodiscard]] int run_verb(std::string_view command, std::span<const Command> verbs,
                           std::string_view examples, Arguments arguments);

}  // namespace troupe::cli
