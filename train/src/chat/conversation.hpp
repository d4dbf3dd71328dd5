#pragma once

#include <optional>
#include <string>
#include <tuple>
#include <vector>

namespace troupe::train {

/// The assistant's request to run a function.
struct ToolCall {
  std::string name;
  std::string arguments;  ///< JSON, spelled as Python's `json.dumps` spells it.
  std::string id;
  std::string argument_text;  ///< The row's own spelling, if it gave the arguments as a string.

  bool operator==(const ToolCall&) const = default;
};

struct Message {
  std::string role;  ///< "system", "user", "assistant" or "tool"
  std::string content;
  std::optional<std::string> reasoning;  ///< What the assistant thought before it answered.
  std::vector<ToolCall> tool_calls;
  std::string tool_call_id;              ///< The call that a tool's message is the result of.
  bool content_is_json = false;          ///< A tool's result was an object or a list, and not a string.
  bool has_loss = true;                  ///< False for an answer that is only context.
  std::vector<std::string> unused_keys;  ///< What else the row's message held, for a warning.

  [[nodiscard]] bool is_answer() const { return role == "assistant"; }
  /// Compares what the messages say.
  bool operator==(const Message& other) const {
    return std::tie(role, content, reasoning, tool_calls) ==
           std::tie(other.role, other.content, other.reasoning, other.tool_calls);
  }
};

using Conversation = std::vector<Message>;

/// The functions that the assistant may call. Each is the text of a JSON object.
using Tools = std::vector<std::string>;

}  // namespace troupe::train
