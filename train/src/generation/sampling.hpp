#pragma once

#include <troupe/train/generate.hpp>

#include "generation/predictor.hpp"

#include <random>

namespace troupe::train {

/// Throws InvalidArgument, naming the option, for a value that cannot be sampled with.
void check_sampling(const SamplingOptions& options);

/// Draws one token. Throws InvalidData if a logit is not finite.
[[nodiscard]] std::int32_t sample_token(std::span<const float> logits, const SamplingOptions& options,
                                        std::mt19937_64& random);

struct Continuation {
  std::size_t context = 0;  ///< The model's. Of a longer text it sees only the latest part.
  std::vector<std::int32_t> end_tokens;
  /// The number of the first prompt. Prompt i draws from the seed plus i, whichever batch it is in.
  std::size_t first_prompt = 0;
  /// Makes `max_tokens` passes even once every text has ended, as ranks that share weights must.
  bool lockstep = false;
};

/// Returns each prompt's new tokens: `max_tokens` of them, or fewer if the last is an end token.
[[nodiscard]] Texts continue_texts(Predictor& model, const Texts& prompts, const SamplingOptions& options,
                                   const Continuation& how);

}  // namespace troupe::train
