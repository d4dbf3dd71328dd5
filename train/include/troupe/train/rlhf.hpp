#pragma once

#include <troupe/runtime/error.hpp>
#include <troupe/train/config.hpp>
#include <troupe/train/hub.hpp>

#include <array>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace troupe {
class Context;
}

/// Reinforcement learning from human feedback. Each field of a config is a key in docs/rlhf.md.
namespace troupe::train::rlhf {

/// Each has the number that `--step` takes.
enum class Phase : std::uint8_t { Sft = 1, Reward = 2, Ppo = 3 };

struct PpoConfig {
  /// The weight of the KL penalty for moving away from the SFT model.
  double kl_weight = 0.1;
  /// The reward model's scores are clamped to plus or minus this.
  double score_clip = 5;
  /// The discount factor for each token.
  double gamma = 1;
  /// The lambda of generalized advantage estimation.
  double lambda = 0.95;
  /// A token's probability ratio is clipped to within this of 1. Infinity turns clipping off.
  double policy_clip = 0.2;
  /// The critic's value is clipped to within this of its old value. Infinity turns clipping off.
  double value_clip = 0.2;
  std::size_t passes = 1;  ///< Updates on each batch of answers.
  /// Scales each batch's advantages to a mean of 0 and a standard deviation of 1.
  bool whiten_advantages = false;
  std::optional<std::size_t> max_answer_tokens;  ///< Half the sequence length, up to 256, unless given.
  std::optional<double> critic_learning_rate;    ///< The policy's unless given.
};

struct PhaseConfig {
  OptimizerConfig optimizer;
  RunConfig run;  ///< Its `output` is not used.
};

struct Config {
  ModelConfig model;
  DataConfig data{.chat_format = ChatFormat::Plain};
  std::array<double, 3> split{2, 4, 4};
  std::array<PhaseConfig, 3> phases;
  std::string
      reward_from;  ///< The folder or hub name that the reward model starts from, or empty for step 1's.
  double reward_centering = 0;  ///< The weight of a loss that keeps scores around 0.
  PpoConfig ppo;
  std::string output;

  [[nodiscard]] const PhaseConfig& of(Phase phase) const {
    return phases.at(static_cast<std::size_t>(phase) - 1);
  }
};

/// As `train::read_config`, and the values are checked too, as far as they can be without the model.
[[nodiscard]] Config read_config(const std::filesystem::path& file,
                                 const std::vector<std::string>& overrides = {});

/// Returns the current time. `run` uses it to time the phases, and a test can supply its own.
using Clock = std::function<std::chrono::steady_clock::time_point()>;

/// The callbacks are optional, and run on the thread that calls `run`.
struct Options {
  std::set<Phase> phases{Phase::Sft, Phase::Reward, Phase::Ppo};
  bool resume = false;  ///< Each goes on from its newest complete checkpoint.
  /// Gets a sentence for the user now and then. The last ones give each phase's time, and the total.
  std::function<void(const std::string&)> on_notice;
  /// Gets the number of a phase's last step, before any is taken.
  std::function<void(Phase, std::uint64_t)> on_start;
  /// Gets each line of a phase's metrics.jsonl, as its step ends.
  std::function<void(Phase, const std::map<std::string, double>&)> on_step;
  /// Once it returns true, the phase under way saves after its step, and fails as Cancelled.
  std::function<bool()> stop_requested;
  Clock clock = std::chrono::steady_clock::now;
  HubOptions hub;  ///< For a model that is downloaded.
};

/// What `run` throws once a phase has begun. It has the code and the message of its cause.
class PhaseFailed : public Error {
 public:
  PhaseFailed(const Error& cause, Phase phase) : Error{cause}, phase_{phase} {}

  [[nodiscard]] Phase phase() const { return phase_; }

 private:
  Phase phase_;
};

/// The folder that holds a phase's log.txt, metrics.jsonl, checkpoints/ and model/.
[[nodiscard]] std::filesystem::path folder_of(const Config& config, Phase phase);
/// The path of log.txt in the phase's folder. The file need not exist yet.
[[nodiscard]] std::filesystem::path log_of(const Config& config, Phase phase);

/// Runs the phases in order, and returns the folder of the last one's model. Needs `train::add_to`. The
/// config, every row, and each phase's input and folder are checked before the first begins.
std::filesystem::path run(const Context& context, const Config& config, const Options& options = {});

}  // namespace troupe::train::rlhf
