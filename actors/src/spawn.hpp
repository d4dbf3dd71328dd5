#pragma once

#include <sys/types.h>

#include <csignal>
#include <string>
#include <vector>

#include "system/posix.hpp"
#include "system/spawn.hpp"

namespace troupe::detail {

/// A child in a process group of its own, with default signal handling. Destroying this kills the group.
class Child {
 public:
  /// Throws if the program cannot be started.
  explicit Child(const Spawn& spawn);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { finish(); }

  [[nodiscard]] pid_t pid() const { return pid_; }
  /// Readable once the child has exited.
  [[nodiscard]] const Fd& exit_signal() const { return exit_signal_; }
  /// Returns whether the child exited within `milliseconds`.
  bool await_exit(int milliseconds) const;
  /// These two reach the whole group.
  void signal(int number) const;
  void kill() const;
  /// Kills what is left of the group, reaps the child, and says how it ended: "exited with status 3", or
  /// just "ended" if the host has reaped it, or has left that to the kernel by ignoring SIGCHLD.
  const std::string& finish();

 private:
  /// As waitid. False if it is no longer a child to wait for.
  bool wait(siginfo_t& info, int options) const;

  pid_t pid_ = 0;
  Fd exit_signal_;
  std::string ending_;
};

/// This process's environment.
std::vector<std::string> current_environment();

}  // namespace troupe::detail
