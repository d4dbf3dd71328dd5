// The `troupe` command. It links few libraries, so it starts quickly, and it hands the commands that need
// more to the programs in libexec.

#include <troupe/runtime/error.hpp>

#include "command.hpp"
#include "completion/completion.hpp"
#include "doctor.hpp"

#include <unistd.h>

#include <array>
#include <filesystem>
#include <string>
#include <vector>

namespace troupe::cli {
namespace {

[[noreturn]] void exec_program(const char* name, Arguments arguments) {
  const std::filesystem::path folder = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  std::string program = (folder / "../libexec" / name).lexically_normal();
  std::vector<char*> command_line{program.data()};
  command_line.insert(command_line.end(), arguments.begin(), arguments.end());
  command_line.push_back(nullptr);
  execv(program.c_str(), command_line.data());
  throw_errno("this installation is incomplete (in a checkout, run scripts/build): cannot run " + program);
}

int to_compute_program(Arguments arguments) { exec_program("troupe-compute", arguments); }
int to_rlhf_program(Arguments arguments) { exec_program("troupe-rlhf", arguments); }
int to_serve_program(Arguments arguments) { exec_program("troupe-serve", arguments); }
int to_data_program(Arguments arguments) { exec_program("troupe-data", arguments); }
int to_cluster_program(Arguments arguments) { exec_program("troupe-cluster", arguments); }

constexpr auto commands = std::to_array<Command>({
    {"train", "Train a model as a config file describes", to_compute_program},
    {"rlhf", "Fine-tune, train a reward model and run PPO, on preference pairs", to_rlhf_program},
    {"dpo", "Tune a model on preference pairs, with DPO", to_rlhf_program},
    {"grpo", "Tune a model against a reward, with GRPO", to_rlhf_program},
    {"eval", "Print a model's loss and perplexity on some files", to_compute_program},
    {"generate", "Sample from a model, for some prompts or for a whole file", to_compute_program},
    {"chat", "Talk with a model", to_compute_program},
    {"serve", "Serve a model over OpenAI's API", to_serve_program},
    {"merge", "Merge a LoRA adapter into its base model", to_compute_program},
    {"checkpoint", "Verify, reshard or export a checkpoint", to_compute_program},
    {"data", "Show, count or convert data files", to_data_program},
    {"doctor", "Check this machine, its GPUs and its CUDA libraries", doctor},
    {"start", "Start a head, or join this machine to one", to_cluster_program},
    {"stop", "Stop this machine's head and nodes", to_cluster_program},
    {"status", "Show the nodes, their use, and why anything is pending", to_cluster_program},
    {"top", "Show what each node and worker really uses", to_cluster_program},
    {"list", "List nodes, workers, actors, tasks or objects", to_cluster_program},
    {"drain", "Let a node finish or move its work, and leave", to_cluster_program},
    {"actor", "Print an actor's log or stack, or kill or restart it", to_cluster_program},
    {"state", "List, back up, restore or erase the state of durable actors", to_cluster_program},
    {"job", "Submit, list, follow, stop or delete jobs", to_cluster_program},
    {"slurm", "Run a job on a cluster inside a Slurm allocation", to_cluster_program},
    {"completion", "Print the completion script for bash, zsh or fish", completion},
});

}  // namespace
}  // namespace troupe::cli

int main(int argc, char** argv) {
  return troupe::cli::dispatch(troupe::cli::commands, {argv, static_cast<std::size_t>(argc)});
}
