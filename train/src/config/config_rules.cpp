#include "config/config_rules.hpp"

#include <troupe/runtime/error.hpp>
#include <troupe/train/tensor_split.hpp>

#include "config/requirements.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace troupe::train {
namespace {

constexpr std::uint64_t most_steps = 1'000'000'000;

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
  if (!optimizer.warmup_share) return;
  require_that(*optimizer.warmup_share >= 0 && *optimizer.warmup_share <= 1, "optimizer.warmup_share",
               *optimizer.warmup_share, "from 0 to 1");
  if (optimizer.warmup_steps != 0)
    throw InvalidArgument{"optimizer.warmup_steps and optimizer.warmup_share are both given; keep one"};
}

void check_lora(const LoraConfig& lora, const ModelConfig& model) {
  if (model.from.empty()) throw InvalidArgument{"LoRA needs model.from, the base model that it adapts"};
  const LoraConfig unset;
  if (!lora.from.empty() && (lora.rank != unset.rank || lora.alpha || !lora.targets.empty())) {
    throw InvalidArgument{
        "lora.rank, lora.alpha and lora.targets cannot be given with lora.from, whose adapter_config.json "
        "already sets them"};
  }
  require_within("lora.rank", lora.rank, 1, most_lora_rank);
  const double alpha = lora.alpha.value_or(1);
  require_that(alpha > 0 && alpha <= 1e15, "lora.alpha", alpha, "above 0, and at most 1e15");
}

void check_parallelism(const RunConfig& run) {
  require_within("run.workers", run.workers, 1, most_workers);
  require_within("run.zero_stage", run.zero_stage, 0, 3);
  require_within("run.tensor_parallel", run.tensor_parallel, 1, most_workers);
  if (!run.tensor_split.empty()) check_tensor_split(run.tensor_split, "run.tensor_split");
  if (run.workers != RunConfig{}.workers) require_workers_of_split(run);
  if (run.tensor_parallel > 1 && !run.tensor_split.empty())
    throw InvalidArgument{"run.tensor_parallel and run.tensor_split are both given; keep one"};
  if (run.workers % run.tensor_parallel != 0) {
    throw InvalidArgument{fmt::format("run.tensor_parallel is {}, which does not divide run.workers ({})",
                                      run.tensor_parallel, run.workers)};
  }
}

void check_validation(const Config& config) {
  const RunConfig& run = config.run;
  require_within("run.validate_every", run.validate_every.value_or(1), 1, most_steps);
  if (!config.data.validation.empty()) return;
  if (run.validate_every) throw InvalidArgument{"run.validate_every needs data.validation"};
  if (run.keep_best) throw InvalidArgument{"run.keep_best needs data.validation"};
}

}  // namespace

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
  require_within("run.checkpoint_every", run.checkpoint_every.value_or(1), 1, most_steps);
  require_within("run.keep_checkpoints", run.keep_checkpoints, 1, most_steps);
  check_parallelism(run);
  check_validation(config);
  if (config.lora) check_lora(*config.lora, config.model);
}

void check_tensor_parallel(const RunConfig& run, const ModelShape& shape) {
  if (run.tensor_parallel <= shape.feed_forward_width()) return;
  throw InvalidArgument{
      fmt::format("run.tensor_parallel is {}, but the model's feed-forward layers are only {} wide",
                  run.tensor_parallel, shape.feed_forward_width())};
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
