#pragma once

#include <troupe/train/train.hpp>

#include <chrono>
#include <map>

/// Group relative policy optimization. Each field of a config is a key in docs/grpo.md.
namespace troupe::train::grpo {

enum class Loss : std::uint8_t { Dapo, Grpo, DrGrpo };
enum class RewardScaling : std::uint8_t { Group, Batch, None };
enum class EngineGpus : std::uint8_t { Shared, Own };

struct Config {
  train::Config training = post_training_defaults(1);  ///< Its `run.batch` counts prompts.

  // A completion's reward is the sum of all that are given.
  std::vector<std::string> reward;  ///< Names of built-in rewards, or of those given to `run`.
  std::vector<std::string> reward_command;
  std::string reward_command_folder;  ///< Where that runs: the config's folder, or else this process's.
  std::string reward_model;
  std::chrono::duration<double> reward_timeout{60};

  std::size_t generations = 8;
  std::size_t max_completion_tokens = 512;
  double temperature = 1;
  std::size_t top_k = 0;
  double top_p = 1;

  Loss loss = Loss::Dapo;
  RewardScaling scale_rewards = RewardScaling::Group;
  double beta = 0;
  double epsilon = 0.2;
  std::optional<double> epsilon_high;  ///< `epsilon` unless given.
  std::size_t iterations = 1;

  std::optional<std::size_t> engines;  ///< One on the CPU, and on GPUs one for each worker, unless given.
  EngineGpus engine_gpus = EngineGpus::Shared;
  std::size_t max_staleness = 0;
  bool log_completions = false;
};

/// As `train::read_config`.
[[nodiscard]] Config read_config(const std::filesystem::path& file,
                                 const std::vector<std::string>& overrides = {});

/// One completion, as a reward sees it.
struct RewardInput {
  std::string prompt;  ///< The text of the prompt, or of its last message.
  std::string completion;
  bool finished = false;  ///< Whether it came to an end token, and was not cut short.
  std::string row;        ///< The prompt's whole row, as a JSON object.

  MSGPACK_DEFINE(prompt, completion, finished, row)
};

using RewardFunction = std::function<Future<std::vector<double>>(const Context&, const CallOptions&,
                                                                 const std::vector<RewardInput>&)>;
using RewardFunctions = std::map<std::string, RewardFunction>;

/// For `std::vector<double> function(const std::vector<RewardInput>&)`, which is in the Registry and gives a
/// number for each input. It runs as a task, so one that crashes or hangs is named and ended.
template <auto Function>
[[nodiscard]] RewardFunction registered_reward() {
  return [](const Context& context, const CallOptions& options, const std::vector<RewardInput>& inputs) {
    return context.call<Function>(options, inputs);
  };
}

/// As `train::run`. Every one of `functions` must be named in `config.reward`. Needs `train::add_to`.
std::filesystem::path run(const Context& context, const Config& config, const RunOptions& options = {},
                          const RewardFunctions& functions = {});

}  // namespace troupe::train::grpo
