#pragma once

#include "files.hpp"

#include <chrono>
#include <map>
#include <string>
#include <vector>

namespace troupe::cli {

using Environment = std::map<std::string, std::string>;

[[nodiscard]] Environment own_environment();

struct Program {
  std::vector<std::string> arguments;  ///< The first is looked for on this process's PATH.
  Environment environment = own_environment();
  std::map<int, int> descriptors;  ///< Each of the child's, and the one here that it copies.
  bool own_session = false;
};

/// Starts a program with default signal handling, and returns its pid.
[[nodiscard]] int start_program(const Program& program);

/// Runs a program to its end, and returns its standard output. Throws IoError, with the end of its standard
/// error, if it fails; and kills it if it takes longer than `timeout`. What it leaves running is left alone.
std::string output_of(Program program, std::chrono::seconds timeout);

/// Becomes readable when the process ends. Its number is negative if there is no such process.
[[nodiscard]] Descriptor watch_process(int pid);

/// A wait status as a shell gives it: 128 plus the signal, for a process that one ended.
[[nodiscard]] int exit_code_of(int wait_status);

/// Makes this process the parent of its orphaned descendants, so that none can get away.
void adopt_orphans();

/// Waits until this process has no child left, or for `timeout`.
void await_children(std::chrono::milliseconds timeout);

/// After `adopt_orphans`: sends SIGTERM to every descendant, SIGKILL to those left after `grace`, and returns
/// once all are gone. Gives the wait status of each child.
std::map<int, int> end_descendants(std::chrono::milliseconds grace);

}  // namespace troupe::cli
