#include "shepherd.hpp"

#include <troupe/runtime/error.hpp>

#include "kept_folders.hpp"
#include "options.hpp"
#include "processes.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

namespace troupe::cli {
namespace {

using FileVersions = std::map<Path, std::pair<std::filesystem::file_time_type, std::uintmax_t>>;

/// Nothing if a part of the folder cannot be read.
std::optional<FileVersions> files_under(const Path& folder) try {
  FileVersions files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator{folder}) {
    if (entry.is_regular_file()) files[entry.path()] = {entry.last_write_time(), entry.file_size()};
  }
  return files;
} catch (const std::filesystem::filesystem_error&) {
  return std::nullopt;
}

Environment environment_for_command() {
  Environment environment;
  Environment inherited;
  for (const auto& [name, value] : own_environment()) {
    if (name.starts_with(job_variable_prefix)) {
      environment[name.substr(job_variable_prefix.size())] = value;
    } else {
      inherited[name] = value;
    }
  }
  environment.merge(inherited);
  return environment;
}

/// The command's wait status, or nothing if it is to be ended. Reaps orphans meanwhile.
std::optional<int> await_command(int command, const Descriptor& signals) {
  while (true) {
    std::array<pollfd, 2> watched{
        {{.fd = STDIN_FILENO, .events = POLLIN}, {.fd = signals.get(), .events = POLLIN}}};
    if (poll(watched.data(), watched.size(), -1) < 0) continue;
    signalfd_siginfo signal{};
    if (watched[0].revents != 0 || read(signals.get(), &signal, sizeof signal) < 0 ||
        signal.ssi_signo != SIGCHLD) {
      return std::nullopt;
    }
    int status = 0;
    for (int pid = 0; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (pid == command) return status;
    }
  }
}

}  // namespace

int run_shepherd(Arguments arguments) {
  if (arguments.size() != 6) throw InvalidArgument{"a shepherd is started by a job's supervisor alone"};
  const Path scratch = arguments[1];
  const std::chrono::milliseconds grace{parse_count("the grace period", arguments[2])};
  prctl(PR_SET_NAME, "troupe-shepherd");
  adopt_orphans();
  sigset_t handled;
  sigemptyset(&handled);
  for (const int signal : {SIGCHLD, SIGTERM, SIGINT, SIGHUP}) sigaddset(&handled, signal);
  sigprocmask(SIG_BLOCK, &handled, nullptr);
  const Descriptor signals{signalfd(-1, &handled, SFD_CLOEXEC)};

  const Path folder = working_folder_in(scratch);
  current_path(folder);
  const FileVersions before = files_under(folder).value_or(FileVersions{});
  const Descriptor no_input{"/dev/null", O_RDONLY};
  const int command = start_program({.arguments = {"/bin/sh", "-c", arguments[3]},
                                     .environment = environment_for_command(),
                                     .descriptors = {{STDIN_FILENO, no_input.get()}},
                                     .own_session = true});
  const std::optional<int> status = await_command(command, signals);
  std::map<int, int> statuses = end_descendants(grace);

  const std::optional<FileVersions> after = files_under(folder);
  std::error_code ignored;
  remove_all(after && std::ranges::includes(before, *after) ? scratch : metrics_file_in(scratch), ignored);
  const std::uint64_t max_kept = parse_count("the limit on kept folders", arguments[5]);
  if (max_kept != UINT64_MAX && exists(scratch, ignored)) limit_kept_folders(scratch, arguments[4], max_kept);
  return exit_code_of(status.value_or(statuses[command]));
}

}  // namespace troupe::cli
