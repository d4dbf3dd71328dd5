#pragma once

#include "rlhf/course.hpp"

namespace troupe::train::rlhf {

/// The built-in trainer, on each prompt and its chosen answer.
void fine_tune(const Session& session);

/// Teaches a model to score each chosen answer above the rejected one.
void train_reward_model(const Session& session);

/// Moves step 1's model towards the answers that step 2's scores highly.
void optimize_policy(const Session& session);

}  // namespace troupe::train::rlhf
