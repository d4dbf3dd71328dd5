#include "trainer/model_plan.hpp"

#include "trainer/rank_shares.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace troupe::train {
namespace {

/// A token's row is an int32, and sizes stay far from overflowing.
constexpr std::size_t most_pass_tokens = std::size_t{1} << 30U;

}  // namespace

ModelSpec ModelPlan::spec() const { return ModelFiles::parse_config(texts, source.folder).spec(); }

BatchPartition ModelPlan::partition() const {
  return {batch_shares(run), run.micro_batch.value_or(0), sequences_per_item * packed_length};
}

EngineOptions ModelPlan::engine_options(std::size_t data_rank) const {
  const BatchPartition batch = partition();
  const PassLimits limits{batch.most_tokens(data_rank, sequences_per_item * longest),
                          sequences_per_item * batch.most_items(data_rank), longest};
  if (limits.tokens > most_pass_tokens) {
    throw LimitExceeded{fmt::format(
        "a worker would hold {} tokens at once, and the limit is {}; set a smaller run.micro_batch",
        limits.tokens, most_pass_tokens)};
  }
  return {.model = spec(),
          .optimizer = {.adamw = optimizer,
                        .zero_stage = run.zero_stage,
                        .precision = run.precision,
                        .offload = run.offload,
                        .reduce_precision = run.reduce_precision},
          .limits = limits,
          .trained = is_trained(),
          .recompute = run.recompute,
          .on_gpu = on_gpu,
          .temperature = temperature,
          .switches_adapter = switches_adapter,
          .shares_prefixes = shares_prefixes};
}

MemoryNeed ModelPlan::memory_per_rank() const {
  const std::vector<std::size_t> shares = batch_shares(run);
  const auto busiest = static_cast<std::size_t>(std::ranges::max_element(shares) - shares.begin());
  MemoryNeed need = Engine::memory_per_rank(engine_options(busiest), {data_ranks()}, {run.tensor_parallel});
  if (is_trained() && run.tensor_parallel > 1) {
    // A rank gathers its shard of a checkpoint before it writes it: the weights and both moments.
    const std::size_t bytes = 3 * sizeof(float) * count_parameters(trained_part(model_layout(spec())));
    need.host += static_cast<double>(bytes) / static_cast<double>(run.workers);
  }
  return need;
}

}  // namespace troupe::train
