#include "post_training/rewards.hpp"

#include "post_training/built_in_rewards.hpp"
#include "post_training/reward_command.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

namespace troupe::train::grpo {
namespace {

/// Runs one reward, and names it in whatever goes wrong.
template <class Compute>
std::vector<double> checked_reward(const std::string& title, const std::vector<RewardInput>& inputs,
                                   const Compute& compute) {
  try {
    std::vector<double> rewards = compute();
    if (rewards.size() != inputs.size())
      throw InvalidData{fmt::format("it gave {} numbers for {} completions", rewards.size(), inputs.size())};
    for (std::size_t index = 0; index < rewards.size(); ++index) {
      if (std::isfinite(rewards[index])) continue;
      throw InvalidData{fmt::format(R"(it gave {} for the completion "{:.100}")", rewards[index],
                                    inputs[index].completion)};
    }
    return rewards;
  } catch (const std::exception& error) {
    // With another code, the trainer might take it for a lost worker and start again.
    throw TaskFailed{fmt::format("{} failed: {}", title, error.what())};
  }
}

}  // namespace

TextRewards::TextRewards(const Context& context, const Config& config, const RewardFunctions& functions)
    : context_{context}, config_{config}, functions_{functions} {
  std::set<std::string> known{std::string{exact_match_name}, std::string{last_number_name}};
  for (const auto& [name, function] : functions) {
    if (std::ranges::count(config.reward, name) == 0)
      throw InvalidArgument{
          fmt::format(R"(the reward function "{}" is given, but grpo.reward does not name it)", name)};
    known.insert(name);
  }
  for (const std::string& name : config.reward) {
    if (!known.contains(name))
      throw InvalidArgument{
          fmt::format(R"(grpo.reward has "{:.100}"; the rewards are {})", name, fmt::join(known, ", "))};
    if (std::ranges::count(config.reward, name) > 1 || name == "command" || name == "model")
      throw InvalidArgument{fmt::format(R"(grpo.reward has "{}", a name that another reward has)", name)};
  }
}

void TextRewards::check_row(const std::string& row) const {
  for (const std::string& name : config_.reward) {
    if (!functions_.contains(name)) static_cast<void>(built_in_reward(name, {.row = row}));
  }
}

std::vector<double> TextRewards::score_by_name(const std::string& name,
                                               const std::vector<RewardInput>& inputs) const {
  if (const auto function = functions_.find(name); function != functions_.end()) {
    const CallOptions options{.time_limit = std::chrono::duration_cast<Duration>(config_.reward_timeout)};
    try {
      return function->second(context_, options, inputs).get();
    } catch (const Timeout&) {
      throw Timeout{
          fmt::format("it took longer than grpo.reward_timeout, {} s", config_.reward_timeout.count())};
    }
  }
  std::vector<double> rewards(inputs.size());
  std::ranges::transform(inputs, rewards.begin(),
                         [&](const RewardInput& input) { return built_in_reward(name, input); });
  return rewards;
}

std::map<std::string, std::vector<double>> TextRewards::score(const std::vector<RewardInput>& inputs) const {
  std::map<std::string, std::vector<double>> scores;
  for (const std::string& name : config_.reward)
    scores[name] =
        checked_reward("the reward \"" + name + "\"", inputs, [&] { return score_by_name(name, inputs); });
  if (!config_.reward_command.empty()) {
    scores["command"] =
        checked_reward(fmt::format("the reward command `{}`", fmt::join(config_.reward_command, " ")), inputs,
                       [&] { return run_reward_command(config_, inputs); });
  }
  return scores;
}

}  // namespace troupe::train::grpo
