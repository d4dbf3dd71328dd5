#pragma once

#include <troupe/train/train.hpp>

/// Direct preference optimization. Each field of a config is a key in docs/dpo.md.
namespace troupe::train::dpo {

enum class Loss : std::uint8_t { Sigmoid, Hinge, Ipo };

struct Config {
  train::Config training = post_training_defaults(8);  ///< Its `run.batch` counts pairs.
  double beta = 0.1;
  Loss loss = Loss::Sigmoid;
};

/// As `train::read_config`.
[[nodiscard]] Config read_config(const std::filesystem::path& file,
                                 const std::vector<std::string>& overrides = {});

/// As `train::run`. Needs `train::add_to`.
std::filesystem::path run(const Context& context, const Config& config, const RunOptions& options = {});

}  // namespace troupe::train::dpo
