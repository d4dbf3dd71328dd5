#pragma once

#include <troupe/runtime/context.hpp>

#include "chat/chat.hpp"
#include "data/column_names.hpp"

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace troupe::train::rlhf {

struct Preference {
  Conversation prompt;
  Message chosen;
  Message rejected;

  [[nodiscard]] Conversation answered(const Message& answer) const {
    Conversation whole = prompt;
    whole.push_back(answer);
    return whole;
  }
};

using Preferences = std::vector<Preference>;

/// Visits every row of `chosen`, `rejected` and perhaps `prompt` in some files. An Error names the first bad
/// row, also if `visit` throws InvalidData.
void for_each_preference(const Context& context, const std::vector<std::string>& files,
                         std::optional<bool> locality, const ColumnNames& renamed,
                         const std::function<void(const Preference&)>& visit);
[[nodiscard]] Preferences read_preferences(const Context& context, const std::vector<std::string>& files,
                                           std::optional<bool> locality, const ColumnNames& renamed = {});

/// Gives each row to one of three parts, whose sizes are as near to `shares` as whole rows allow. With
/// `shuffle` the rows are dealt at random, but always alike: no seed can move one to another part.
[[nodiscard]] std::array<Preferences, 3> divide_preferences(Preferences rows,
                                                            const std::array<double, 3>& shares,
                                                            bool shuffle);

}  // namespace troupe::train::rlhf
