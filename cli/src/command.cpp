#include "command.hpp"

#include <troupe/runtime/error.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

namespace troupe::cli {
namespace {

void print_usage(std::FILE* stream, std::span<const Command> commands) {
  fmt::print(stream, "Usage: troupe COMMAND [ARGUMENT]...\n\nCommands:\n");
  for (const Command& command : commands) fmt::print(stream, "  {:<12}{}\n", command.name, command.summary);
  fmt::print(stream, "\n`troupe COMMAND --help` describes one. `troupe --version` prints the version.\n");
}

int exit_status_of(const Error& error) {
  const ErrorCode code = error.code();
  const bool wrong_call =
      code == ErrorCode::InvalidArgument || code == ErrorCode::NotFound || code == ErrorCode::AlreadyExists;
  return wrong_call ? exit_wrong_call : exit_failure;
}

int run_command(std::span<const Command> commands, Arguments command_line) {
  if (command_line.size() < 2) {
    print_usage(stderr, commands);
    return exit_wrong_call;
  }
  const std::string_view name = command_line[1];
  if (name == "--help" || name == "-h" || name == "help") {
    print_usage(stdout, commands);
    return 0;
  }
  if (name == "--version") {
    fmt::print("troupe {}\n", TROUPE_VERSION);
    return 0;
  }
  const auto command = std::ranges::find(commands, name, &Command::name);
  if (command == commands.end()) {
    throw InvalidArgument{fmt::format("there is no command \"{}\"; `troupe --help` lists them", name)};
  }
  return command->run(command_line.subspan(1));
}

}  // namespace

bool stops_after_parsing() {
  const char* value = std::getenv("TROUPE_PARSE_ONLY");
  if (value == nullptr || *value == '\0') return false;
  fmt::print("The call is well formed. TROUPE_PARSE_ONLY is set, so it is not run.\n");
  return true;
}

int dispatch(std::span<const Command> commands, Arguments command_line) {
  try {
    const int status = run_command(commands, command_line);
    if (std::fflush(stdout) != 0) throw_errno("cannot write to standard output");
    return status;
  } catch (const Error& error) {
    fmt::print(stderr, "troupe: {}\n", error.what());
    return exit_status_of(error);
  } catch (const std::exception& error) {
    fmt::print(stderr, "troupe: {}\n", error.what());
    return exit_failure;
  }
}

int run_verb(std::string_view command, std::span<const Command> verbs, std::string_view examples,
             Arguments arguments) {
  const std::string_view name = arguments.size() > 1 ? arguments[1] : "";
  const auto verb = std::ranges::find(verbs, name, &Command::name);
  if (verb != verbs.end()) return verb->run(arguments.subspan(1));
  if (name != "--help" && name != "-h") {
    std::string names{verbs.front().name};
    for (const Command& other : verbs.subspan(1))
      names.append(&other == &verbs.back() ? " or " : ", ").append(other.name);
    throw InvalidArgument{fmt::format("`troupe {0}` takes {1}; see `troupe {0} --help`", command, names)};
  }
  fmt::print("Usage: troupe {} COMMAND [ARGUMENT]...\n\nCommands:\n", command);
  for (const Command& each : verbs) fmt::print("  {:<9}{}\n", each.name, each.summary);
  fmt::print("\nExamples:\n{}", examples);
  return 0;
}

}  // namespace troupe::cli
