#pragma once

#include <troupe/train/config.hpp>

#include "model/parameters.hpp"

namespace troupe::train {

/// The tables, then each block, then the final norm. The tables are the tokens' and, after it, GPT-2's
/// positions or a Llama's untied head.
[[nodiscard]] Layout model_layout(const ModelShape& shape);

inline constexpr const char* score_head_name = "score.weight";

/// The same trunk with a head that gives one number, as a reward model has it. The head is the last table.
[[nodiscard]] Layout scoring_layout(const ModelShape& shape);

/// A block's gains and matrices, in order. In GPT-2 each is followed by its bias.
enum class Role : std::uint8_t { AttentionNorm, AttentionIn, AttentionOut, MlpNorm, MlpIn, MlpOut };

/// The position of a role's gain or matrix within its layer. The final norm stands where AttentionNorm does.
[[nodiscard]] inline std::size_t index_of(Role role, const ModelShape& shape) {
  return static_cast<std::size_t>(role) * (shape.is_llama() ? 1 : 2);
}

/// The position, among the tables, of the one that turns hidden states into logits.
[[nodiscard]] inline std::size_t head_table(const ModelShape& shape) { return shape.tied_head ? 0 : 1; }

/// Matrix products run at full speed on a vocabulary that is padded to this.
[[nodiscard]] inline std::size_t padded_vocabulary(const ModelShape& shape) {
  return compute::round_up(shape.vocabulary, 64);
}

}  // namespace troupe::train
