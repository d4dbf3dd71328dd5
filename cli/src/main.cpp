// The `troupe` command. It links neither Arrow nor oneDNN, so it starts quickly, and it hands the commands
// that need them to a second program.

#include <troupe/runtime/error.hpp>

#include "command.hpp"
#include "doctor.hpp"

#include <unistd.h>

#include <array>
#include <filesystem>
#include <string>
#include <vector>

namespace troupe::cli {
namespace {

int hand_over(Arguments arguments) {
  const std::filesystem::path folder = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  std::string program = (folder / TROUPE_COMPUTE_PROGRAM).lexically_normal();
  std::vector<char*> command_line{program.data()};
  command_line.insert(command_line.end(), arguments.begin(), arguments.end());
  command_line.push_back(nullptr);
  execv(program.c_str(), command_line.data());
  throw_errno("this installation is incomplete: cannot run " + program);
}

constexpr auto commands = std::to_array<Command>({
    {"train", "Train a model as a config file describes", hand_over},
    {"generate", "Sample text or tokens from a model", hand_over},
    {"checkpoint", "Verify, reshard or export a checkpoint", hand_over},
    {"doctor", "Check this machine, its GPUs and its CUDA libraries", doctor},
});

}  // namespace
}  // namespace troupe::cli

int main(int argc, char** argv) {
  return troupe::cli::dispatch(troupe::cli::commands, {argv, static_cast<std::size_t>(argc)});
}
