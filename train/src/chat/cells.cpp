#include "chat/cells.hpp"

#include "files/json.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace troupe::train {
namespace {

constexpr auto message_roles = std::to_array<std::string_view>({"system", "user", "assistant", "tool"});

constexpr std::size_t most_messages = 100'000;

Json json_or_discarded(const std::string& text, const std::string& column) {
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  if (first == std::string::npos || text[first] != '[') return Json::value_t::discarded;
  const JsonOutline outline = outline_of(text);
  if (!outline.too_deep && outline.inner_objects <= most_messages)
    return Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!Json::accept(text)) return Json::value_t::discarded;  // Ordinary text may hold any brackets.
  throw InvalidData{outline.too_deep
                        ? fmt::format(R"("{}" is nested more than {} deep)", column, deepest_json_nesting)
                        : fmt::format(R"("{}" has {} messages; the limit is {})", column,
                                      outline.inner_objects, most_messages)};
}

bool lists_messages(const Json& value) {
  if (!value.is_array() || value.empty()) return false;
  // ShareGPT's spelling counts, so that it is refused and not learned as text.
  return value[0].contains("role") || (value[0].contains("from") && value[0].contains("value"));
}

/// The key of what a message asks for and Troupe cannot train on, or nothing.
const char* unsupported_key(const Json& message) {
  for (const char* key : {"tool_calls", "function_call"}) {
    if (message.contains(key) && !message[key].empty()) return key;
  }
  return message.contains("weight") && !message["weight"].is_null() && message["weight"] != 1 &&
                 message["weight"] != "1"
             ? "weight"
             : nullptr;
}

Conversation messages_of(const Json& list, const std::string& column) {
  Conversation conversation;
  for (const Json& item : list) {
    const auto text = [&](const char* key) {
      if (item.contains(key) && item[key].is_string()) return item[key].get<std::string>();
      throw InvalidData{fmt::format(R"(message {} of "{}" has no "{}" that is text)", conversation.size() + 1,
                                    column, key)};
    };
    if (const char* key = unsupported_key(item)) {
      throw InvalidData{fmt::format(R"(message {} of "{}" has "{}", which is not supported)",
                                    conversation.size() + 1, column, key)};
    }
    Message message{text("role"), text("content")};
    if (std::ranges::count(message_roles, message.role) == 0) {
      throw InvalidData{fmt::format(
          R"(message {} of "{}" has the role "{:.40}"; it must be system, user, assistant or tool)",
          conversation.size() + 1, column, message.role)};
    }
    conversation.push_back(std::move(message));
  }
  return conversation;
}

const std::string& required_text(const Cell& cell, const std::string& column) {
  if (!cell || cell->empty()) throw InvalidData{fmt::format(R"("{}" is missing or empty)", column)};
  return *cell;
}

}  // namespace

Conversation conversation_in(const std::string& messages) {
  const Json list = json_or_discarded(messages, "messages");
  if (!list.is_array()) {
    throw InvalidData{R"("messages" must be a list such as [{"role": "user", "content": "Hello"}], in JSON)"};
  }
  Conversation conversation = messages_of(list, "messages");
  if (std::ranges::none_of(conversation, &Message::is_answer)) {
    throw InvalidData{R"("messages" has none from the assistant, so there is nothing to learn)"};
  }
  return conversation;
}

Conversation prompt_in(const Cell& cell) {
  const std::string& text = required_text(cell, "prompt");
  const Json list = json_or_discarded(text, "prompt");
  return lists_messages(list) ? messages_of(list, "prompt") : Conversation{{"user", text}};
}

Message answer_in(const Cell& cell, const std::string& column, const Conversation& prompt) {
  const std::string& text = required_text(cell, column);
  const Json list = json_or_discarded(text, column);
  if (!lists_messages(list)) return {"assistant", text};
  Conversation before = messages_of(list, column);
  Message answer = std::move(before.back());
  before.pop_back();
  if (!answer.is_answer() || (!before.empty() && before != prompt)) {
    throw InvalidData{fmt::format(
        R"("{}" must be one message from the assistant, alone or after those of "prompt")", column)};
  }
  return answer;
}

}  // namespace troupe::train
