#pragma once

#include <array>
#include <map>
#include <string>
#include <string_view>

namespace troupe::train {

/// A file's own names for columns, by Troupe's name, as `data.columns` gives them.
using ColumnNames = std::map<std::string, std::string>;

/// The columns that a row of instruction tuning is read from.
inline constexpr auto example_columns = std::to_array<std::string_view>(
    {"messages", "conversations", "conversation", "prompt", "completion", "instruction", "input", "output",
     "history", "system", "tools", "input_ids", "labels", "attention_mask", "completion_mask",
     "assistant_masks"});

/// The further columns of a row of preferences, and of a prompt for GRPO.
inline constexpr auto post_training_columns =
    std::to_array<std::string_view>({"chosen", "rejected", "answer"});

}  // namespace troupe::train
