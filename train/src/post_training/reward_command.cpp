#include "post_training/reward_command.hpp"

#include <troupe/datasets/files.hpp>

#include "files/json.hpp"
#include "files/output_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <sstream>
#include <thread>

namespace troupe::train::grpo {
namespace {

constexpr std::size_t most_printed_bytes = std::size_t{64} << 20U;
constexpr std::size_t shown_error_bytes = 2000;

/// A file in memory. Unlike a pipe it never fills, so neither side waits for the other to read.
class MemoryFile {
 public:
  MemoryFile() : descriptor_{memfd_create("troupe-reward", MFD_CLOEXEC)} {
    if (descriptor_ < 0) throw_errno("cannot make a file in memory");
  }
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;
  ~MemoryFile() { close(descriptor_); }

  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] std::string path() const { return fmt::format("/proc/self/fd/{}", descriptor_); }
  [[nodiscard]] std::uint64_t size() const { return std::filesystem::file_size(path()); }
  [[nodiscard]] std::string last(std::size_t bytes) const {
    const datasets::InputFile file{path()};
    return file.read_some(file.size() - std::min<std::uint64_t>(file.size(), bytes), bytes);
  }

 private:
  int descriptor_;
};

/// The command, in a process group of its own. Destroying it ends whatever is left of the group.
class RewardProcess {
 public:
  RewardProcess(const Config& config, const std::string& input_lines) {
    OutputFile{input_.path()}.write(input_lines);
    std::vector<std::string> words = config.reward_command;
    std::vector<char*> arguments(words.size() + 1);
    std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });

    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, input_.descriptor(), STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&files, output_.descriptor(), STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&files, errors_.descriptor(), STDERR_FILENO);
    if (!config.reward_command_folder.empty())
      posix_spawn_file_actions_addchdir_np(&files, config.reward_command_folder.c_str());
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    errno = posix_spawnp(&pid_, arguments[0], &files, &attributes, arguments.data(), environ);
    const int failure = errno;
    posix_spawn_file_actions_destroy(&files);
    posix_spawnattr_destroy(&attributes);
    errno = failure;
    if (failure != 0)
      throw_errno(
          R"(cannot start it (give each word apart, as in ["python3", "reward.py"] or ["./reward.py"]))");
  }
  RewardProcess(const RewardProcess&) = delete;
  RewardProcess& operator=(const RewardProcess&) = delete;
  ~RewardProcess() {
    kill(-pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

  /// Waits until it has ended well, and returns what it printed.
  [[nodiscard]] std::string output(std::chrono::duration<double> timeout) const {
    const auto deadline = std::chrono::steady_clock::now() + timeout;
    siginfo_t ending{};
    // It is left to be reaped later, so that its id still names the group.
    while (waitid(P_PID, static_cast<id_t>(pid_), &ending, WEXITED | WNOHANG | WNOWAIT) == 0 &&
           ending.si_pid == 0) {
      require_output_within_limit();
      if (std::chrono::steady_clock::now() > deadline)
        throw Timeout{
            fmt::format("it took longer than grpo.reward_timeout, {} s{}", timeout.count(), stderr_tail())};
      std::this_thread::sleep_for(std::chrono::milliseconds{1});
    }
    require_output_within_limit();
    if (ending.si_status != 0) {
      throw TaskFailed{fmt::format("it ended with {} {}{}",
                                   ending.si_code == CLD_EXITED ? "the status" : "the signal",
                                   ending.si_status, stderr_tail())};
    }
    std::fputs(errors_.last(most_printed_bytes).c_str(), stderr);
    return output_.last(most_printed_bytes);
  }

 private:
  void require_output_within_limit() const {
    if (output_.size() + errors_.size() > most_printed_bytes)
      throw LimitExceeded{fmt::format("it printed more than {} MiB", most_printed_bytes >> 20U)};
  }

  [[nodiscard]] std::string stderr_tail() const {
    std::string words = errors_.last(shown_error_bytes);
    while (words.ends_with('\n')) words.pop_back();
    return words.empty() ? "" : ". Its standard error ends:\n" + words;
  }

  MemoryFile input_;
  MemoryFile output_;
  MemoryFile errors_;
  pid_t pid_ = 0;
};

double reward_in_line(const std::string& line, std::size_t number) {
  Json value = measure_nesting(line).too_deep ? Json{} : Json::parse(line, nullptr, false);
  if (value.is_object() && value.contains("reward")) value = Json(value["reward"]);
  if (value.is_boolean()) return value.get<bool>() ? 1 : 0;
  if (value.is_number()) return value.get<double>();
  throw InvalidData{fmt::format(
      R"(line {} of its output is "{:.100}"; it must be JSON: a number, true, false, or such as {{"reward": 1}})",
      number, line)};
}

}  // namespace

std::vector<double> parse_reward_output(const std::string& output) {
  std::istringstream printed{output};
  std::vector<double> rewards;
  std::size_t number = 0;
  for (std::string line; std::getline(printed, line);) {
    ++number;
    if (line.find_first_not_of(" \r") != std::string::npos) rewards.push_back(reward_in_line(line, number));
  }
  return rewards;
}

std::vector<double> run_reward_command(const Config& config, std::span<const RewardInput> inputs) {
  std::string lines;
  for (const RewardInput& input : inputs) {
    // In ASCII, no character of a text can be taken for the end of a line.
    const auto spelled = [](const Json& value) { return value.dump(-1, ' ', true); };
    lines += fmt::format(R"({{"prompt":{},"completion":{},"finished":{},"row":{}}})", spelled(input.prompt),
                         spelled(input.completion), input.finished, spelled(Json::parse(input.row)));
    lines += '\n';
  }
  return parse_reward_output(RewardProcess{config, lines}.output(config.reward_timeout));
}

}  // namespace troupe::train::grpo
