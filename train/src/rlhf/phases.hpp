#pragma once

#include "rlhf/course.hpp"
#include "rlhf/inputs.hpp"

namespace troupe::train::rlhf {

/// The built-in trainer, on each prompt and its chosen answer.
void fine_tune(const Session& session);

/// Teaches a model to score each chosen answer above the rejected one.
void train_reward_model(const Session& session);

/// Moves step 1's model towards the answers that step 2's scores highly.
void optimize_policy(const Session& session);

/// Throws InvalidArgument if `optimize_policy` would have to leave out all of `rows`, which `key` names.
void require_room_for_answers(const Config& config, const ChatModel& policy, const ChatModel& judge,
                              std::string_view key, const Preferences& rows);

}  // namespace troupe::train::rlhf
