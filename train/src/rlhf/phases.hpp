#pragma once

#include "rlhf/inputs.hpp"
#include "rlhf/phase_algorithm.hpp"

namespace troupe::train::rlhf {

/// The built-in trainer, on each prompt and its chosen answer.
void fine_tune(const PhaseInputs& inputs);

/// Teaches a model to score each chosen answer above the rejected one.
void train_reward_model(const PhaseInputs& inputs);

/// Moves step 1's model towards the answers that step 2's scores highly.
void optimize_policy(const PhaseInputs& inputs);

/// Throws InvalidArgument if `optimize_policy` would have to leave out all of `rows`, which `key` names.
void require_room_for_answers(const Config& config, const ChatModel& policy, const ChatModel& scorer,
                              std::string_view key, const Preferences& rows);

}  // namespace troupe::train::rlhf
