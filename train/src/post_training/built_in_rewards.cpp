#include "post_training/built_in_rewards.hpp"

#include "files/json.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>

namespace troupe::train::grpo {
namespace {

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

}  // namespace

double built_in_reward(const std::string& name, const RewardInput& input) {
  const Json row = Json::parse(input.row);
  const Json answer = row.contains("answer") ? row["answer"] : Json{};
  if (answer.is_null() || answer.is_structured())
    throw InvalidData{
        fmt::format(R"(the reward "{}" needs a column "answer" that holds text or a number)", name)};
  const std::string wanted = answer.is_string() ? answer.get<std::string>() : answer.dump();
  if (name == exact_match_name) return trimmed(input.completion) == trimmed(wanted) ? 1 : 0;
  std::optional<double> number = as_number(wanted);
  if (!number) number = last_number_in(wanted);
  if (!number) throw InvalidData{fmt::format(R"(the reward "{}" finds no number in "answer")", name)};
  return last_number_in(input.completion) == number ? 1 : 0;
}

}  // namespace troupe::train::grpo
