#pragma once

#include <troupe/datasets/files.hpp>

#include "support/scratch_folder.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <iterator>
#include <string>
#include <utility>
#include <vector>

namespace troupe::testing {

/// The real `troupe` command, started in a folder and in a process group of its own, as a shell starts it.
/// Its temporary folder is `tmp` in that folder, which also marks the processes that it starts.
class TroupeProcess {
 public:
  TroupeProcess(const ScratchFolder& folder, std::vector<std::string> arguments,
                const std::string& input = {})
      : folder_{folder.path()}, marker_{"TMPDIR=" + (folder / "tmp").string()} {
    create_directories(folder / "tmp");
    arguments.insert(arguments.begin(), TROUPE_COMMAND);
    std::vector<char*> command_line(arguments.size() + 1);
    std::ranges::transform(arguments, command_line.begin(),
                           [](std::string& argument) { return argument.data(); });
    std::vector<char*> environment{marker_.data()};
    for (char** entry = environ; *entry != nullptr; ++entry) {
      const std::string_view text = *entry;
      if (!text.starts_with("TMPDIR=") && !text.starts_with("TROUPE_ADDRESS=")) environment.push_back(*entry);
    }
    environment.push_back(nullptr);

    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addchdir_np(&files, folder_.c_str());
    if (!input.empty()) posix_spawn_file_actions_addopen(&files, STDIN_FILENO, input.c_str(), O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "stdout", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    posix_spawn_file_actions_addopen(&files, STDERR_FILENO, "stderr", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    sigset_t signals;
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF);
    errno = posix_spawn(&pid_, TROUPE_COMMAND, &files, &attributes, command_line.data(), environment.data());
    if (errno != 0) throw_errno("cannot start troupe");
    posix_spawn_file_actions_destroy(&files);
    posix_spawnattr_destroy(&attributes);
  }
  TroupeProcess(const TroupeProcess&) = delete;
  TroupeProcess& operator=(const TroupeProcess&) = delete;
  ~TroupeProcess() {
    if (pid_ == 0) return;
    kill(pid_, SIGKILL);
    wait();
  }

  [[nodiscard]] pid_t pid() const { return pid_; }

  /// The exit status, or 128 plus the signal that ended it.
  int wait() {
    int status = 0;
    waitpid(std::exchange(pid_, 0), &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }

  [[nodiscard]] std::string output() const {
    return datasets::InputFile{folder_ / "stdout"}.read_some(0, SIZE_MAX);
  }
  [[nodiscard]] std::string errors() const {
    return datasets::InputFile{folder_ / "stderr"}.read_some(0, SIZE_MAX);
  }

  /// Those of this process and its descendants that are running.
  [[nodiscard]] std::vector<pid_t> family() const {
    std::vector<pid_t> members;
    for (const auto& entry : std::filesystem::directory_iterator{"/proc"}) {
      std::ifstream variables{entry.path() / "environ"};
      for (std::string variable; std::getline(variables, variable, '\0');) {
        if (variable == marker_) members.push_back(std::stoi(entry.path().filename()));
      }
    }
    return members;
  }
  [[nodiscard]] std::size_t family_size() const { return family().size(); }

 private:
  std::filesystem::path folder_;
  std::string marker_;
  pid_t pid_ = 0;
};

}  // namespace troupe::testing
