#pragma once

#include <troupe/train/grpo.hpp>

namespace troupe::train::grpo {

inline constexpr std::string_view exact_match_name = "exact_match";
inline constexpr std::string_view last_number_name = "last_number";

/// 1 if the completion matches the row's "answer", and otherwise 0. `name` is one of the two above. Throws
/// InvalidData if the row has no usable answer.
[[nodiscard]] double built_in_reward(const std::string& name, const RewardInput& input);

}  // namespace troupe::train::grpo
