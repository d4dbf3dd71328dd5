#pragma once

#include <troupe/train/train.hpp>

/// Direct preference optimization. Each field of a config is a key in docs/dpo.md.
namespace troupe::train::dpo {

/// The loss of one pair. The margin m is the chosen answer's log-probability ratio to the reference model,
/// minus the rejected answer's. `Sigmoid` is -log(sigmoid(beta * m)), and `Hinge` is max(0, 1 - beta * m).
/// `Ipo` is (m - 1 / (2 * beta))^2, with each log ratio divided by its answer's number of tokens.
enum class Loss : std::uint8_t { Sigmoid, Hinge, Ipo };

struct Config {
  train::Config training = post_training_defaults(8);  ///< Its `run.batch` counts pairs.
  /// A higher value keeps the model closer to the one that it started from.
  double beta = 0.1;
  Loss loss = Loss::Sigmoid;
};

/// As `train::read_config`.
[[nodiscard]] Config read_config(const std::filesystem::path& file,
                                 const std::vector<std::string>& overrides = {});

/// As `train::run`. Needs `train::add_to`.
std::filesystem::path run(const Context& context, const Config& config, const RunOptions& options = {});

}  // namespace troupe::train::dpo
