#include "config/config_rules.hpp"

#include <troupe/runtime/error.hpp>
#include <troupe/train/tensor_split.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace troupe::train {
namespace {

// These limits keep every size far from overflowing. Memory runs out well before them.
constexpr std::uint64_t most_layers = 10'000;
constexpr std::uint64_t most_elements_a_side = std::uint64_t{1} << 24U;
constexpr std::uint64_t most_steps = 1'000'000'000;

void require_within(std::string_view key, std::uint64_t value, std::uint64_t low, std::uint64_t high) {
  if (value < low || value > high) {
    throw InvalidArgument{fmt::format("{} is {}; it must be from {} to {}", key, value, low, high)};
  }
}

void require_that(bool holds, std::string_view key, double value, std::string_view rule) {
  if (!holds) throw InvalidArgument{fmt::format("{} is {}; it must be {}", key, value, rule)};
}

void require_not_negative(std::string_view key, double value) {
  require_that(std::isfinite(value) && value >= 0, key, value, "finite, and at least 0");
}

void check_optimizer(const OptimizerConfig& optimizer) {
  require_not_negative("optimizer.learning_rate", optimizer.learning_rate);
  require_not_negative("optimizer.final_learning_rate", optimizer.final_learning_rate.value_or(0));
  require_not_negative("optimizer.weight_decay", optimizer.weight_decay);
  for (const double beta : {optimizer.beta1, optimizer.beta2}) {
    require_that(beta >= 0 && beta < 1, "one of optimizer.betas", beta, "at least 0 and below 1");
  }
  require_that(std::isfinite(optimizer.epsilon) && optimizer.epsilon >= 1e-30, "optimizer.epsilon",
               optimizer.epsilon, "finite, and at least 1e-30");
  require_that(optimizer.clip_norm > 0, "optimizer.clip_norm", optimizer.clip_norm,
               "above 0; inf turns clipping off");
}

void check_llama(const ModelShape& shape, const ShapeNames& names) {
  if (shape.heads % shape.key_value_heads() != 0) {
    throw InvalidArgument{fmt::format("{} is {}, which {} ({}) does not divide", names.heads, shape.heads,
                                      names.kv_heads, shape.kv_heads)};
  }
  require_within("the width of a head", shape.width_per_head(), 1, most_elements_a_side / shape.heads);
  if (shape.width_per_head() % 2 != 0) {
    throw InvalidArgument{
        fmt::format("each head is {} wide ({} / {}), and rotary positions need an even width",
                    shape.width_per_head(), names.width, names.heads)};
  }
  const RotaryShape& rotary = shape.rotary;
  require_that(std::isfinite(rotary.base) && rotary.base > 1, names.rotary_base, rotary.base,
               "finite, and above 1");
  require_that(std::isfinite(rotary.factor) && rotary.factor > 0, "the rotary scaling's factor",
               rotary.factor, "finite, and above 0");
  require_that(rotary.few_turns > 0 && rotary.few_turns <= rotary.many_turns,
               "the rotary scaling's lower bound", rotary.few_turns, "above 0, and at most its upper bound");
}

}  // namespace

void check_shape(const ModelShape& shape, const ShapeNames& names) {
  require_within(names.layers, shape.layers, 1, most_layers);
  require_within(names.heads, shape.heads, 1, most_elements_a_side);
  require_within(names.width, shape.width, 1, most_elements_a_side / 4);
  require_within(names.context, shape.context, 1, most_elements_a_side);
  require_within(names.vocabulary, shape.vocabulary, 1, most_elements_a_side);
  require_within("the feed-forward width", shape.feed_forward_width(), 1, most_elements_a_side);
  require_that(shape.norm_epsilon > 0, "the layer norm's epsilon", shape.norm_epsilon, "above 0");
  if (shape.head_width == 0 && shape.width % shape.heads != 0) {
    throw InvalidArgument{fmt::format("{} is {}, which {} ({}) does not divide", names.width, shape.width,
                                      names.heads, shape.heads)};
  }
  if (shape.is_llama()) {
    check_llama(shape, names);
  } else if (shape.kv_heads != 0 || shape.head_width != 0 || !shape.tied_head ||
             shape.rotary != RotaryShape{}) {
    throw InvalidArgument{
        R"(model.kv_heads, model.tied_head and model.rope_theta need model.architecture = "llama")"};
  }
}

void check_config(const Config& config, const ModelShape& shape) {
  if (config.data.train.empty()) throw InvalidArgument{"data.train names no file"};
  if (config.run.output.empty()) throw InvalidArgument{"run.output names no folder"};
  const std::size_t length = config.data.sequence_length.value_or(shape.context);
  if (length == 0 || length > shape.context) {
    throw InvalidArgument{fmt::format(
        "data.sequence_length is {}; it must be from 1 to the model's context, {}", length, shape.context)};
  }
  check_data(config.data);
  check_optimizer(config.optimizer);
  const RunConfig& run = config.run;
  if (run.epochs) {
    if (run.steps != 0) throw InvalidArgument{"run.steps and run.epochs are both given; keep one"};
    require_that(std::isfinite(*run.epochs) && *run.epochs > 0, "run.epochs", *run.epochs,
                 "finite, and above 0");
  } else {
    require_within("run.steps", run.steps, 1, most_steps);
  }
  require_within("run.batch", run.batch, 1, most_elements_a_side);
  require_within("run.micro_batch", run.micro_batch.value_or(1), 1, most_elements_a_side);
  require_within("run.workers", run.workers, 1, most_workers);
  require_within("run.zero_stage", run.zero_stage, 0, 3);
  require_within("run.checkpoint_every", run.checkpoint_every.value_or(1), 1, most_steps);
  require_within("run.keep_checkpoints", run.keep_checkpoints, 1, most_steps);
  if (!run.tensor_split.empty()) check_tensor_split(run.tensor_split, "run.tensor_split");
  if (run.workers != RunConfig{}.workers) require_workers_of_split(run);
}

std::size_t count_workers(const RunConfig& run) {
  const std::vector<double>& split = run.tensor_split;
  if (split.empty()) return run.workers;
  const auto zeros = static_cast<std::size_t>(std::ranges::count(split, 0));
  return zeros == split.size() ? zeros : split.size() - zeros;
}

void require_workers_of_split(const RunConfig& run) {
  if (run.workers == count_workers(run) || run.workers == run.tensor_split.size()) return;
  throw InvalidArgument{
      fmt::format("run.workers is {}, but run.tensor_split asks for {}; leave run.workers out", run.workers,
                  count_workers(run))};
}

std::uint64_t steps_for_epochs(double epochs, std::uint64_t sequences, std::uint64_t batch,
                               std::uint64_t taken) {
  const double wanted = std::max(std::round(epochs * static_cast<double>(sequences)), 1.0);
  const double steps = std::ceil((wanted - static_cast<double>(taken)) / static_cast<double>(batch));
  require_that(steps <= most_steps, "run.epochs", epochs, fmt::format("few enough for {} steps", most_steps));
  return static_cast<std::uint64_t>(std::max(steps, 0.0));
}

}  // namespace troupe::train
