#pragma once

// What the cells of a row mean as a conversation. A list of messages arrives as its JSON text, whatever the
// file's format. Each function throws InvalidData with the fault alone, for the caller to name the row.

#include "chat/chat.hpp"

#include <optional>
#include <string>

namespace troupe::train {

/// Nothing stands for a null, or for a column that the row lacks.
using Cell = std::optional<std::string>;

/// A list of messages, with at least one answer.
[[nodiscard]] Conversation conversation_in(const std::string& messages);

/// The user's text, or a list of messages.
[[nodiscard]] Conversation prompt_in(const Cell& cell);

/// Text, or a list of one answer, before which the prompt's messages may be repeated.
[[nodiscard]] Message answer_in(const Cell& cell, const std::string& column, const Conversation& prompt);

}  // namespace troupe::train
