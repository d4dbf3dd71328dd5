// Instrument: train/src/post_training/{built_in_rewards,reward_command}.cpp

#include "files/json.hpp"
#include "post_training/built_in_rewards.hpp"
#include "post_training/reward_command.hpp"
#include "targets.hpp"

#include <cmath>

namespace troupe::fuzz {

/// What a reward command has printed; or a completion, a zero byte, and the answer that it is graded by.
void rewards(std::string_view input) {
  namespace grpo = train::grpo;
  const std::string first{take_piece(input)};
  if (input.empty()) {
    for (const double reward : grpo::parse_reward_output(first))
      insist(std::isfinite(reward), "a reward is finite");
    return;
  }
  const std::string row =
      train::Json{{"answer", input}}.dump(-1, ' ', false, train::Json::error_handler_t::replace);
  const std::string answer = train::Json::parse(row)["answer"];
  const std::string exact_match{grpo::exact_match_name};
  const std::string last_number{grpo::last_number_name};
  insist(grpo::built_in_reward(exact_match, {.completion = answer + "\n", .row = row}) == 1,
         "an answer matches itself");
  insist(grpo::built_in_reward(last_number, {.completion = first, .row = row}) ==
             grpo::built_in_reward(last_number, {.completion = "So " + first + " it is.", .row = row}),
         "words around a number do not change it");
}

}  // namespace troupe::fuzz
