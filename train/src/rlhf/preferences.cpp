#include "rlhf/preferences.hpp"

#include <troupe/datasets/sequences.hpp>

#include "data/text_rows.hpp"

#include <cmath>

namespace troupe::train::rlhf {

namespace {

/// A row with no prompt has two whole conversations, which differ in their last messages alone.
Conversation shared_prompt(const TextField& chosen, const TextField& rejected) {
  if (!chosen || !rejected || !is_list_of_messages(*chosen) || !is_list_of_messages(*rejected))
    return parse_prompt({});
  std::array both{parse_messages(*chosen, "chosen"), parse_messages(*rejected, "rejected")};
  for (Conversation& conversation : both) conversation.pop_back();
  if (both[0].empty() || both[0] != both[1]) {
    throw InvalidData{
        R"(there is no "prompt", so "chosen" and "rejected" must begin with the same messages, and )"
        "differ in their last ones alone"};
  }
  return both[0];
}

}  // namespace

void for_each_preference(const Context& context, const std::vector<std::string>& files,
                         std::optional<bool> locality, const ColumnNames& renamed,
                         const std::function<void(const Preference&)>& visit) {
  const auto take = [&](const TextRows& rows) {
    rows.for_each([&](std::size_t row) {
      const TextField& chosen = rows.at("chosen", row);
      const TextField& rejected = rows.at("rejected", row);
      const TextField& given = rows.at("prompt", row);
      const Conversation prompt = given ? parse_prompt(given) : shared_prompt(chosen, rejected);
      visit({prompt, parse_answer(chosen, "chosen", prompt), parse_answer(rejected, "rejected", prompt)});
    });
  };
  read_text_rows(context, files, {"prompt", "chosen", "rejected"}, locality, take, renamed);
}

Preferences read_preferences(const Context& context, const std::vector<std::string>& files,
                             std::optional<bool> locality, const ColumnNames& renamed) {
  Preferences preferences;
  for_each_preference(context, files, locality, renamed,
                      [&](const Preference& row) { preferences.push_back(row); });
  return preferences;
}

std::array<Preferences, 3> divide_preferences(Preferences rows, const std::array<double, 3>& shares,
                                              bool shuffle) {
  const datasets::SequenceOrder order{rows.size() + 1, {.length = 1, .shuffle = shuffle, .seed = 0}};
  const double whole = shares[0] + shares[1] + shares[2];
  std::array<Preferences, 3> parts;
  double so_far = 0;
  std::uint64_t next = 0;
  for (std::size_t part = 0; part < parts.size(); ++part) {
    so_far += shares.at(part);
    const auto end =
        static_cast<std::uint64_t>(std::llround(so_far / whole * static_cast<double>(rows.size())));
    for (; next < end; ++next) parts.at(part).push_back(std::move(rows[order.at(next)]));
  }
  return parts;
}

}  // namespace troupe::train::rlhf
