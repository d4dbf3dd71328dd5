#include "chat/chat_writer.hpp"

#include <troupe/runtime/error.hpp>

#include "tokenizer/unicode.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace troupe::train {

ChatWriter::ChatWriter(const ChatStyle& style, const Conversation& messages, const Tools& tools)
    : style_{style},
      turn_markup_{turn_markup_of(style.format)},
      messages_{messages},
      tools_{tools},
      first_turn_{!messages.empty() && messages[0].role == "system" ? 1U : 0U} {}

ChatText ChatWriter::write(bool add_prompt) && {
  write_messages();
  if (add_prompt) markup(generation_prompt());
  for (const Message& message : messages_) warn_of_unused_keys(message);
  return std::move(chat_);
}

void ChatWriter::write_messages() {
  warn_of_unlisted_tools();
  markup(style_.start);
  if (first_turn_ == 0) markup(default_system_turn(style_));
  for (const Message& message : messages_) {
    if (!message.tool_calls.empty())
      warn(R"(does not define "tool_calls", so they are trained on as JSON in <tool_call> tags)");
    turn(message);
  }
}

void ChatWriter::markup(std::string_view text) { chat_.text += text; }

void ChatWriter::content(std::string_view text) {
  if (!text.empty()) chat_.literal.push_back({chat_.text.size(), chat_.text.size() + text.size()});
  chat_.text += text;
}

void ChatWriter::begin_answer() { answer_begin_ = chat_.text.size(); }

void ChatWriter::end_answer(const Message& message) {
  markup(style_.end);
  chat_.answers.push_back({{answer_begin_, chat_.text.size()}, message.has_loss});
}

void ChatWriter::warn(std::string_view rest) {
  chat_.warnings.insert(fmt::format(R"(the chat format "{}" {})", name_of(style_.format), rest));
}

void ChatWriter::refuse(std::size_t index, std::string_view fault, std::string_view rule) const {
  throw InvalidData{fmt::format(R"(message {} {}, but the chat format "{}" {})", index + 1, fault,
                                name_of(style_.format), rule)};
}

bool ChatWriter::has_system() const { return first_turn_ != 0 || !style_.system_prompt.empty(); }
const std::string& ChatWriter::system_text() const {
  return first_turn_ != 0 ? messages_[0].content : style_.system_prompt;
}

void ChatWriter::warn_of_unused_keys(const Message& message) {
  const auto name = [&](std::string_view key) {
    chat_.warnings.insert(fmt::format(R"(the key "{:.80}" of a message is not trained on)", key));
  };
  for (const std::string& key : message.unused_keys) name(key);
  if (style_.format != ChatFormat::Qwen3 && !message.reasoning.value_or("").empty())
    name("reasoning_content");
  if (style_.format == ChatFormat::MistralV03 || style_.format == ChatFormat::MistralNemo) return;
  if (!message.tool_call_id.empty()) name("tool_call_id");
  if (std::ranges::any_of(message.tool_calls, [](const ToolCall& call) { return !call.id.empty(); }))
    name("tool_calls.id");
}

void ChatWriter::warn_of_unlisted_tools() {
  if (!tools_.empty()) warn(R"(has no way to list tools for this model, so "tools" is not trained on)");
}

void ChatWriter::warn_of_text_beside_calls(const Message& message) {
  if (!message.content.empty()) warn(R"(leaves out the "content" of a message that has "tool_calls")");
}

void ChatWriter::tagged_tool_calls(const Message& message, bool follows_text) {
  for (const ToolCall& call : message.tool_calls) {
    if (std::exchange(follows_text, true)) markup("\n");
    const bool as_given = style_.keeps_argument_text && !call.argument_text.empty();
    markup("<tool_call>\n");
    content(fmt::format(R"({{"name": "{}", "arguments": {}}})", call.name,
                        as_given ? call.argument_text : call.arguments));
    markup("\n</tool_call>");
  }
}

void ChatWriter::turn(const Message& message) {
  markup(turn_markup_.header(message.role));
  begin_answer();
  markup(turn_markup_.before_content);
  const std::string_view text =
      turn_markup_.trimmed_content ? python_strip(message.content) : message.content;
  content(text);
  tagged_tool_calls(message, !text.empty());
  if (message.is_answer()) {
    end_answer(message);
  } else if (!turn_markup_.only_answers_end) {
    markup(style_.end);
  }
  markup(turn_markup_.after_turn);
}

}  // namespace troupe::train
