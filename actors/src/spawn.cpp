#include "spawn.hpp"

#include <troupe/runtime/error.hpp>

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>

namespace troupe::detail {
namespace {

std::vector<char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

pid_t start_process(const Spawn& spawn) {
  const int first_unused = std::max(3, spawn.descriptors.empty() ? 0 : spawn.descriptors.rbegin()->first + 1);
  // Copies above every target, so that placing one descriptor cannot overwrite another.
  std::map<int, Fd> copies;
  for (const auto& [target, source] : spawn.descriptors) {
    copies[target] = Fd::checked(fcntl(source, F_DUPFD_CLOEXEC, first_unused), "cannot copy a descriptor");
  }
  const std::vector<char*> arguments = c_strings(spawn.arguments);
  const std::vector<char*> environment = c_strings(spawn.environment);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const auto& [target, copy] : copies) posix_spawn_file_actions_adddup2(&actions, copy.get(), target);
  posix_spawn_file_actions_addclosefrom_np(&actions, first_unused);
  if (!spawn.folder.empty()) posix_spawn_file_actions_addchdir_np(&actions, spawn.folder.c_str());

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  // A session of its own keeps the terminal's Ctrl-C for the driver, which decides what ends.
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  pid_t pid = 0;
  const int error = posix_spawnp(&pid, spawn.executable.c_str(), &actions, &attributes, arguments.data(),
                                 environment.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error == 0) return pid;
  const std::string action =
      "cannot start " + spawn.arguments.front() + (spawn.folder.empty() ? "" : " in " + spawn.folder);
  if (error == EACCES && prctl(PR_GET_DUMPABLE) != 1) {
    throw IoError{action +
                  ": workers reach this process's files through /proc, which is closed to them since it "
                  "changed its user or capabilities; call prctl(PR_SET_DUMPABLE, 1) first, or set "
                  "`worker_threads`"};
  }
  errno = error;
  throw_errno(action);
}

}  // namespace

void Spawn::set_variable(std::string_view name, std::string_view value) {
  unset_variable(name);
  environment.push_back(std::string{name} + "=" + std::string{value});
}

void Spawn::unset_variable(std::string_view name) {
  const std::string prefix = std::string{name} + "=";
  std::erase_if(environment, [&](const std::string& entry) { return entry.starts_with(prefix); });
}

void Spawn::prepend_path(std::string_view name, const std::string& entry) {
  const std::string others = variable(name);
  set_variable(name, others.empty() ? entry : entry + ":" + others);
}

std::string Spawn::variable(std::string_view name) const {
  const std::string prefix = std::string{name} + "=";
  const auto found =
      std::ranges::find_if(environment, [&](const std::string& entry) { return entry.starts_with(prefix); });
  return found == environment.end() ? "" : found->substr(prefix.size());
}

Child::Child(const Spawn& spawn)
    : pid_{start_process(spawn)}, exit_signal_{static_cast<int>(syscall(SYS_pidfd_open, pid_, 0))} {
  if (exit_signal_) return;
  const int error = errno;
  if (error == ESRCH) {  // It has ended, and been reaped, already.
    ending_ = "ended";
    exit_signal_ = Fd::checked(eventfd(1, EFD_CLOEXEC), "cannot make an eventfd");
    return;
  }
  finish();
  errno = error;
  throw_errno("cannot watch a new process");
}

bool Child::await_exit(int milliseconds) const {
  return await_readable(exit_signal_,
                        std::chrono::steady_clock::now() + std::chrono::milliseconds{milliseconds});
}

bool Child::wait(siginfo_t& info, int options) const {
  // By descriptor, because once a host has reaped it the id may be another child's.
  const auto id = static_cast<id_t>(exit_signal_ ? exit_signal_.get() : pid_);
  while (waitid(exit_signal_ ? P_PIDFD : P_PID, id, &info, WEXITED | options) != 0) {
    if (errno != EINTR) return false;
  }
  return true;
}

void Child::kill() const { signal(SIGKILL); }

void Child::signal(int number) const {
  siginfo_t info{};
  // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): every constructor sets pid_.
  if (ending_.empty() && wait(info, WNOHANG | WNOWAIT)) ::kill(-pid_, number);
}

const std::string& Child::finish() {
  if (!ending_.empty()) return ending_;
  kill();
  siginfo_t info{};
  if (!wait(info, 0)) return ending_ = "ended";
  if (info.si_code == CLD_EXITED) return ending_ = fmt::format("exited with status {}", info.si_status);
  const char* name = sigabbrev_np(info.si_status);
  return ending_ =
             fmt::format("was killed by signal {} (SIG{})", info.si_status, name != nullptr ? name : "RT");
}

std::vector<std::string> current_environment() {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) entries.emplace_back(*entry);
  return entries;
}

}  // namespace troupe::detail
