#pragma once

#include "engine/engine.hpp"
#include "engine/pass_plan.hpp"
#include "inference/batcher.hpp"
#include "inference/model_runner.hpp"
#include "rlhf/sequence.hpp"
#include "zero/host_collective.hpp"

namespace troupe::train::rlhf {

using TokenLists = std::vector<std::vector<std::int32_t>>;

struct SamplingRequest {
  TokenLists prompts;
  std::size_t most_tokens = 0;
  std::vector<std::int32_t> end_tokens;
  std::uint64_t seed = 0;  ///< Prompt i draws from this plus i.

  MSGPACK_DEFINE(prompts, most_tokens, end_tokens, seed)
};

struct UpdateResult {
  TokenValues outputs;       ///< Before the update.
  double gradient_norm = 0;  ///< If it is not finite, nothing changed.

  MSGPACK_DEFINE(outputs, gradient_norm)
};

/// Runs whole batches of sequences through one rank's Engine. Every rank makes the same calls with the same
/// batch. A result has an entry for each sequence, which is empty unless this rank computed it.
///
/// RLHF-1 (only what matters): other sequences, and positions outside [first, first + count), have no part in
/// a sequence's outputs or its loss. Ranks, ZeRO stage and pass size change only rounding.
class RankSequences {
 public:
  /// `engine` must outlive this. Each `per_item` sequences in a row share a pass.
  RankSequences(Engine& engine, BatchPartition partition, std::size_t per_item);

  /// Log-probabilities, or scores if the model scores.
  [[nodiscard]] TokenValues evaluate(std::span<const Sequence> sequences,
                                     AdapterUse adapter = AdapterUse::On);
  /// One update of the optimizer. A Batch has `sequences`, and gives the `gradients` of its loss, as
  /// LossBatch does.
  template <class Batch>
  UpdateResult update(const Batch& batch, const Step& step) {
    return update(batch.sequences, std::bind_front(&Batch::gradients, &batch), step);
  }
  /// At a temperature of 1.
  [[nodiscard]] TokenLists sample(const SamplingRequest& request);

 private:
  using Gradients = std::function<std::vector<double>(std::size_t sequence, const TokenValues& outputs)>;

  /// An inference engine on the very weights that are trained.
  struct Sampler {
    Sampler(Engine& engine, std::size_t sequences, std::vector<std::int32_t> end_tokens);

    PassBounds bounds;
    std::size_t pages;
    ModelRunner runner;
    Batcher batcher;
    HostCollective ranks;
  };

  UpdateResult update(std::span<const Sequence> sequences, const Gradients& gradients_of, const Step& step);
  [[nodiscard]] std::size_t rank() const { return engine_.parameters().collective().rank().value; }
  /// With the positions of sequences, not of items.
  [[nodiscard]] Passes passes_over(std::span<const Sequence> sequences) const;

  Engine& engine_;
  BatchPartition partition_;
  std::size_t per_item_;
  std::unique_ptr<Sampler> sampler_;  ///< Made when it is first needed.
};

/// Each entry from the rank that has it.
template <class Entry>
[[nodiscard]] std::vector<Entry> merge_ranks(std::vector<std::vector<Entry>> ranks) {
  std::vector<Entry> whole(ranks.front().size());
  for (std::vector<Entry>& entries : ranks) {
    for (std::size_t index = 0; index < whole.size(); ++index) {
      if (!entries[index].empty()) whole[index] = std::move(entries[index]);
    }
  }
  return whole;
}

}  // namespace troupe::train::rlhf
