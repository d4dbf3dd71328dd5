#include "rlhf/preferences.hpp"

#include <troupe/datasets/sequences.hpp>

#include "data/text_rows.hpp"

#include <cmath>

namespace troupe::train::rlhf {

Preferences read_preferences(const Context& context, const std::vector<std::string>& files,
                             std::optional<bool> locality, const ColumnNames& renamed) {
  Preferences preferences;
  const auto take = [&](const TextRows& rows) {
    rows.for_each([&](std::size_t row) {
      Conversation prompt = prompt_in(rows.at("prompt", row));
      Message chosen = answer_in(rows.at("chosen", row), "chosen", prompt);
      Message rejected = answer_in(rows.at("rejected", row), "rejected", prompt);
      preferences.push_back({std::move(prompt), std::move(chosen), std::move(rejected)});
    });
  };
  read_text_rows(context, files, {"prompt", "chosen", "rejected"}, locality, take, renamed);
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
