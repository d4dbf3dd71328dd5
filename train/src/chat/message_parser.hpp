#pragma once

// Parses the fields of a dataset row into a conversation. A list of messages arrives as its JSON text,
// whatever the file's format. Each function throws InvalidData with the fault alone, for the caller to name
// the row.

#include "chat/chat.hpp"

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace troupe::train {

/// One column's value in one row. It is nullopt for a null, and for a column that the row lacks.
using TextField = std::optional<std::string>;

/// A list of messages in OpenAI's or ShareGPT's spelling, such as a request to a server holds.
[[nodiscard]] Conversation parse_messages(const std::string& messages,
                                          const std::string& column = "messages");

/// The same, with at least one answer to learn.
[[nodiscard]] Conversation parse_conversation(const std::string& messages,
                                              const std::string& column = "messages");

/// The JSON list that `parse_messages` turns back into this conversation, without its unused keys.
[[nodiscard]] std::string messages_json(const Conversation& conversation);

/// Whether a field that may be text is a list of messages instead.
[[nodiscard]] bool is_list_of_messages(const std::string& text);

/// The user's text, or a list of messages.
[[nodiscard]] Conversation parse_prompt(const TextField& field);

/// Text, or a list of one answer, before which the prompt's messages may be repeated.
[[nodiscard]] Message parse_answer(const TextField& field, const std::string& column,
                                   const Conversation& prompt);

/// Alpaca's earlier turns: a list of [question, answer] pairs.
[[nodiscard]] Conversation parse_history(const TextField& field);

/// A list of objects that describe functions.
[[nodiscard]] Tools parse_tools(const TextField& field);

/// A list of whole numbers, in which true and false count as 1 and 0.
[[nodiscard]] std::vector<std::int32_t> parse_integers(const std::string& list, const std::string& column);

}  // namespace troupe::train
