#pragma once

// What the cells of a row mean as a conversation. A list of messages arrives as its JSON text, whatever the
// file's format. Each function throws InvalidData with the fault alone, for the caller to name the row.

#include "chat/chat.hpp"

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace troupe::train {

/// Nothing stands for a null, or for a column that the row lacks.
using Cell = std::optional<std::string>;

/// A list of messages in OpenAI's or ShareGPT's spelling, such as a request to a server holds.
[[nodiscard]] Conversation messages_in(const std::string& messages, const std::string& column = "messages");

/// The same, with at least one answer to learn.
[[nodiscard]] Conversation conversation_in(const std::string& messages,
                                           const std::string& column = "messages");

/// Whether a cell that may be text is a list of messages instead.
[[nodiscard]] bool is_list_of_messages(const std::string& text);

/// The user's text, or a list of messages.
[[nodiscard]] Conversation prompt_in(const Cell& cell);

/// Text, or a list of one answer, before which the prompt's messages may be repeated.
[[nodiscard]] Message answer_in(const Cell& cell, const std::string& column, const Conversation& prompt);

/// Alpaca's earlier turns: a list of [question, answer] pairs.
[[nodiscard]] Conversation history_in(const Cell& cell);

/// A list of objects that describe functions.
[[nodiscard]] Tools tools_in(const Cell& cell);

/// A list of whole numbers, in which true and false count as 1 and 0.
[[nodiscard]] std::vector<std::int32_t> integers_in(const std::string& list, const std::string& column);

}  // namespace troupe::train
