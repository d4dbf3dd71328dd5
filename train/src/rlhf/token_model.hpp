#pragma once

#include <troupe/compute/collective.hpp>
#include <troupe/runtime/array.hpp>
#include <troupe/train/optimizer.hpp>

#include "generation/decoder.hpp"
#include "model/language_head.hpp"

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace troupe::train::rlhf {

/// Tokens, and the positions [first, first + count) whose outputs matter.
struct Row {
  std::vector<std::int32_t> tokens;
  std::size_t first = 0;
  std::size_t count = 0;

  /// The positions that predict the answer's tokens.
  [[nodiscard]] static Row of_answer(std::vector<std::int32_t> prompt, std::span<const std::int32_t> answer);
  [[nodiscard]] static Row of_last_token(std::vector<std::int32_t> tokens);

  MSGPACK_DEFINE(tokens, first, count)
};

/// In tokens, or 0 if there are no rows.
[[nodiscard]] std::size_t longest_of(std::span<const Row> rows);

/// For each of some rows, a number for each position that matters.
using Series = std::vector<std::vector<double>>;

/// The same on every rank.
struct TokenModelOptions {
  ModelShape shape;
  /// Whether an output is a score, as `scoring_layout` gives, or else the next token's log-probability.
  bool scores = false;
  bool trained = false;
  OptimizerOptions optimizer;  ///< Only its precision counts, unless the model is trained.
  bool recompute = false;
  std::size_t rows_together = 1;  ///< So many rows in a row form a set, which is never divided.
  std::size_t sets_per_pass = 1;
  std::size_t most_inputs = 0;  ///< Of a row, up to its last position that matters.
};

/// One rank's part of a model that gives a number for each token: a policy, a reference, a critic or a
/// reward model. Every rank makes the same calls, each with the whole batch, and returns the results of its
/// own share. In rank order, those are the batch's.
///
/// RLHF-1 (only what matters): padding, other rows, and positions outside [first, first + count) have no
/// part in a row's outputs or its loss. Ranks, ZeRO stage and pass size change only rounding.
class TokenModel {
 public:
  /// Given the number of a set and its rows' outputs, returns the slope of the batch's loss at each.
  using Slopes = std::function<Series(std::size_t set, const Series& outputs)>;

  struct Lesson {
    Series outputs;            ///< Before the update.
    double gradient_norm = 0;  ///< If it is not finite, nothing changed.

    MSGPACK_DEFINE(outputs, gradient_norm)
  };

  /// `device` and `collective` must outlive this. A trained model may be given no `weights`, if its
  /// optimizer is then restored.
  TokenModel(const TokenModelOptions& options, const ParameterSource& weights, compute::Device& device,
             compute::Collective& collective);
  TokenModel(const TokenModel&) = delete;
  TokenModel& operator=(const TokenModel&) = delete;
  ~TokenModel() = default;

  /// About how much device memory one rank takes, apart from sampling.
  [[nodiscard]] static double bytes_per_rank(const TokenModelOptions& options, compute::WorldSize world);

  /// Only of a trained model.
  [[nodiscard]] ShardedOptimizer& optimizer();

  [[nodiscard]] Series evaluate(std::span<const Row> rows);
  /// One update of the optimizer, whose count from 1 is `update`.
  Lesson learn(std::span<const Row> rows, const Slopes& slopes, std::uint64_t update, double learning_rate);
  /// Samples at a temperature of 1. Prompt i draws from `seed` + i.
  [[nodiscard]] Texts answer(const Texts& prompts, std::size_t most_tokens,
                             const std::vector<std::int32_t>& end_tokens, std::uint64_t seed);

 private:
  struct Forward {
    TrunkInput input;
    compute::Tensor targets;
    compute::Tensor hidden;
    Series outputs;
  };

  /// Calls `body(first set, sets, is last)` for each pass over this rank's share. All ranks make equally
  /// many.
  void for_each_pass(std::size_t sets, const std::function<void(std::size_t, std::size_t, bool)>& body) const;
  [[nodiscard]] Forward upload(std::span<const Row> rows);
  [[nodiscard]] Forward forward(std::span<const Row> rows);
  void backward(std::span<const Row> rows, const Forward& pass, const Series& slopes);
  [[nodiscard]] compute::Tensor scores_of(const compute::Tensor& hidden);
  [[nodiscard]] compute::Tensor scores_backward(const compute::Tensor& hidden, const compute::Tensor& slopes);

  TokenModelOptions options_;
  compute::Device& device_;
  compute::Collective& collective_;
  Layout layout_;
  Arena arena_;
  Trunk trunk_;
  std::optional<LanguageHead> head_;
  compute::Tensor indices_;  ///< A pass's tokens, positions and targets.
  compute::Tensor host_indices_;
  compute::Tensor
      numbers_;  ///< F32, one for each token: outputs on their way out, or slopes on their way in.
  compute::Tensor host_numbers_;
  compute::Tensor scores_;  ///< The same in the working type.
  compute::Tensor d_hidden_;
  compute::Event done_;
  std::unique_ptr<Parameters> parameters_;  ///< After the arena, so that it waits for queued work first.
  Decoder decoder_;
};

}  // namespace troupe::train::rlhf
