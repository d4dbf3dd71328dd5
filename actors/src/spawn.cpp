#include "spawn.hpp"

#include <troupe/runtime/error.hpp>

#include <fmt/core.h>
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

pid_t start_child(const Spawn& spawn) {
  const pid_t pid = start_process(spawn);
  if (pid > 0) return pid;
  const int error = errno;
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

Child::Child(const Spawn& spawn)
    : pid_{start_child(spawn)}, exit_signal_{static_cast<int>(syscall(SYS_pidfd_open, pid_, 0))} {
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
