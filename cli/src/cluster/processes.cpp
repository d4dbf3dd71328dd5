#include "processes.hpp"

#include <troupe/runtime/error.hpp>

#include "system/posix.hpp"
#include "system/spawn.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <thread>

namespace troupe::cli {
namespace {

void signal_descendants(int signal) {
  std::multimap<int, int> children;
  for (const Path& process : std::filesystem::directory_iterator{"/proc"}) {
    const int pid = std::atoi(process.filename().c_str());
    std::string stat;  // "pid (name) S parent ...", and a name can hold anything.
    if (pid > 0) std::getline(std::ifstream{process / "stat"}, stat, '\0');
    const std::size_t name_end = stat.rfind(") ");
    if (name_end != std::string::npos) children.emplace(std::atoi(stat.c_str() + name_end + 3), pid);
  }
  for (std::vector<int> parents{getpid()}; !parents.empty();) {
    const int parent = parents.back();
    parents.pop_back();
    while (const auto child = children.extract(parent)) {
      kill(child.mapped(), signal);
      parents.push_back(child.mapped());
    }
  }
}

/// Collects the children that have ended, and says whether any is left.
bool reap_children(std::map<int, int>& statuses) {
  int status = 0;
  int pid = 0;
  while ((pid = waitpid(-1, &status, WNOHANG)) > 0) statuses[pid] = status;
  return pid == 0;
}

}  // namespace

Environment own_environment() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t sign = text.find('=');
    if (sign != std::string_view::npos) environment.emplace(text.substr(0, sign), text.substr(sign + 1));
  }
  return environment;
}

int start_program(const Program& program) {
  detail::Spawn spawn{.executable = program.arguments.front(),
                      .arguments = program.arguments,
                      .descriptors = program.descriptors,
                      .own_session = program.own_session};
  spawn.environment.reserve(program.environment.size());
  for (const auto& [name, value] : program.environment)
    spawn.environment.emplace_back(name).append("=").append(value);
  const std::string action = "cannot run " + spawn.executable;
  const int pid = detail::start_process(spawn);
  if (pid < 0) throw_errno(action);
  return pid;
}

std::string output_of(Program program, std::chrono::seconds timeout) {
  constexpr std::size_t longest_error_text = 500;
  // Files, because whatever the program leaves running would keep a pipe open.
  const detail::Fd output = detail::shared_memory("troupe-output", 0);
  const detail::Fd errors = detail::shared_memory("troupe-errors", 0);
  const Descriptor no_input{"/dev/null", O_RDONLY};
  program.descriptors = {
      {STDIN_FILENO, no_input.get()}, {STDOUT_FILENO, output.get()}, {STDERR_FILENO, errors.get()}};
  program.own_session = true;
  const int pid = start_program(program);
  const bool has_ended =
      detail::await_readable(watch_process(pid), std::chrono::steady_clock::now() + timeout);
  if (!has_ended) kill(-pid, SIGKILL);
  int status = 0;
  waitpid(pid, &status, 0);
  if (status == 0) return read_file(detail::path_for_others(output));
  std::string said = read_file(detail::path_for_others(errors));
  said.erase(said.find_last_not_of(" \r\n.") + 1);
  throw IoError{fmt::format("{} {}{}{}", program.arguments.front(),
                            has_ended ? fmt::format("exited with status {}", exit_code_of(status))
                                      : fmt::format("did not end within {} s", timeout.count()),
                            said.empty() ? "" : ": ",
                            said.substr(said.size() - std::min(said.size(), longest_error_text)))};
}

Descriptor watch_process(int pid) { return Descriptor{static_cast<int>(syscall(SYS_pidfd_open, pid, 0))}; }

int exit_code_of(int wait_status) {
  return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

void adopt_orphans() {
  if (prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) throw_errno("cannot become a subreaper");
}

void await_children(std::chrono::milliseconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  std::map<int, int> statuses;
  while (reap_children(statuses) && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::milliseconds{5});
}

std::map<int, int> end_descendants(std::chrono::milliseconds grace) {
  std::map<int, int> statuses;
  if (!reap_children(statuses)) return statuses;
  const auto deadline = std::chrono::steady_clock::now() + grace;
  signal_descendants(SIGTERM);
  do {
    if (std::chrono::steady_clock::now() >= deadline) signal_descendants(SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds{5});
  } while (reap_children(statuses));
  return statuses;
}

}  // namespace troupe::cli
