#pragma once

#include <troupe/train/train.hpp>

#include <chrono>
#include <map>

/// Group relative policy optimization. Each field of a config is a key in docs/grpo.md.
namespace troupe::train::grpo {

/// How token losses are averaged. `Dapo` averages over all tokens of the batch. `Grpo` averages within each
/// completion, and then over completions. `DrGrpo` divides the sum by the number of completions times
/// `max_completion_tokens`.
enum class Loss : std::uint8_t { Dapo, Grpo, DrGrpo };
/// What each advantage is divided by: the standard deviation of its group's rewards, that of the whole
/// batch's rewards, or nothing.
enum class RewardScaling : std::uint8_t { Group, Batch, None };
/// Whether the inference engines share the training workers' GPUs, or get their own. `Own` is refused if
/// `run.device` is the CPU.
enum class EngineGpus : std::uint8_t { Shared, Own };

struct Config {
  train::Config training = post_training_defaults(1);  ///< Its `run.batch` counts prompts.

  // A completion's reward is the sum of all that are given.
  std::vector<std::string> reward;  ///< Names of built-in rewards, or of those given to `run`.
  /// A program that scores completions, followed by its arguments.
  std::vector<std::string> reward_command;
  std::string reward_command_folder;  ///< Where that runs: the config's folder, or else this process's.
  /// The folder or hub name of a reward model.
  std::string reward_model;
  /// The seconds that a reward command or function may take for one batch.
  std::chrono::duration<double> reward_timeout{60};

  /// The completions to sample for each prompt, which form a group. From 2 to 1,024.
  std::size_t generations = 8;
  /// A longer completion is truncated. It is still scored and trained on.
  std::size_t max_completion_tokens = 512;
  /// The sampling temperature, from 0.01 to 100.
  double temperature = 1;
  /// Samples among this many of the likeliest tokens; 0 for all.
  std::size_t top_k = 0;
  /// Samples among the fewest likeliest tokens that hold this share of the probability.
  double top_p = 1;

  Loss loss = Loss::Dapo;
  RewardScaling scale_rewards = RewardScaling::Group;
  /// The weight of the KL divergence from the reference model. With 0, no reference model is loaded.
  double beta = 0;
  /// A token's probability ratio is clipped to between 1 - `epsilon` and 1 + `epsilon_high`.
  double epsilon = 0.2;
  std::optional<double> epsilon_high;  ///< `epsilon` unless given.
  /// The number of updates on each batch of completions.
  std::size_t iterations = 1;

  std::optional<std::size_t> engines;  ///< One on the CPU, and on GPUs one for each worker, unless given.
  EngineGpus engine_gpus = EngineGpus::Shared;
  /// With 1, the next completions are sampled during an update. With 0, sampling waits for the update.
  std::size_t max_staleness = 0;
  /// Writes every completion to the output folder.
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

/// Starts a call that scores a batch of completions. Its future must give one finite number for each input,
/// in the same order, or the run fails. `registered_reward` makes one from a registered function.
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
