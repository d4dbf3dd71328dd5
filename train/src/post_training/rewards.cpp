#include "post_training/rewards.hpp"

#include "files/json.hpp"
#include "post_training/reward_command.hpp"

#include <fmt/format.h>

#include <charconv>
#include <cmath>

namespace troupe::train::grpo {
namespace {

constexpr std::string_view exact_match_name = "exact_match";
constexpr std::string_view last_number_name = "last_number";

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view spaces = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(spaces), text.size()));
  return text.substr(0, text.find_last_not_of(spaces) + 1);
}

std::optional<double> as_number(std::string_view text) {
  double number = 0;
  const auto [end, fault] = std::from_chars(text.data(), text.data() + text.size(), number);
  const bool is_number = fault == std::errc{} && end == text.data() + text.size() && std::isfinite(number);
  return is_number ? std::optional{number} : std::nullopt;
}

/// Such as -1,234.5. A comma counts only before a group of three digits.
std::optional<double> last_number_in(std::string_view text) {
  const auto is_digit = [&](std::size_t at) {
    return at < text.size() && text[at] >= '0' && text[at] <= '9';
  };
  const auto separates_thousands = [&](std::size_t at) {
    return text.substr(at).starts_with(',') && is_digit(at + 1) && is_digit(at + 2) && is_digit(at + 3) &&
           !is_digit(at + 4);
  };
  const auto begins_fraction = [&](std::size_t at) {
    return text.substr(at).starts_with('.') && is_digit(at + 1);
  };
  std::string last;
  for (std::size_t at = 0; at < text.size(); ++at) {
    // A point that follows a word or another point ends a sentence.
    const bool starts_word =
        at == 0 || std::string_view{" \t\n-=($"}.find(text[at - 1]) != std::string_view::npos;
    if (!is_digit(at) && !(starts_word && begins_fraction(at))) continue;
    const bool is_negative = at > 0 && text[at - 1] == '-' && !is_digit(at - 2);
    last = is_negative ? "-" : "";
    for (; is_digit(at) || separates_thousands(at); ++at) {
      if (is_digit(at)) last += text[at];
    }
    if (!begins_fraction(at)) continue;
    for (last += text[at++]; is_digit(at); ++at) last += text[at];
  }
  return as_number(last);
}

double built_in_reward(const std::string& name, const RewardInput& input) {
  const Json row = Json::parse(input.row);
  const Json answer = row.contains("answer") ? row["answer"] : Json{};
  if (answer.is_null() || answer.is_structured())
    throw InvalidData{
        fmt::format(R"(the reward "{}" needs a column "answer" that holds text or a number)", name)};
  const std::string wanted = answer.is_string() ? answer.get<std::string>() : answer.dump();
  if (name == exact_match_name) return trimmed(input.completion) == trimmed(wanted) ? 1 : 0;
  const std::optional<double> number = as_number(wanted) ? as_number(wanted) : last_number_in(wanted);
  if (!number) throw InvalidData{fmt::format(R"(the reward "{}" finds no number in "answer")", name)};
  return last_number_in(input.completion) == number ? 1 : 0;
}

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
