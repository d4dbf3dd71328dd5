// The chat formats of Qwen2.5 and Qwen3: ChatML with tools and reasoning.

#include "chat/chat_writer.hpp"
#include "chat/python_json.hpp"
#include "tokenizer/unicode.hpp"

#include <algorithm>

namespace troupe::train {
namespace {

std::string_view without_leading_newlines(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of('\n'), text.size()));
}

std::string_view without_outer_newlines(std::string_view text) {
  text = without_leading_newlines(text);
  return text.substr(0, text.find_last_not_of('\n') + 1);
}

/// An answer of Qwen3, whose reasoning is either a key of its own or a <think> block in its content.
struct ReasonedAnswer {
  std::string_view reasoning;
  std::string_view content;
  bool loses_text = false;  ///< It has text before its <think>, or between two </think>.
};

ReasonedAnswer split_reasoning(const Message& message) {
  constexpr std::string_view opening = "<think>";
  constexpr std::string_view closing = "</think>";
  const std::string_view text = message.content;
  const std::size_t first_end = text.find(closing);
  if (message.reasoning) return {*message.reasoning, text};
  if (first_end == std::string_view::npos) return {"", text};
  std::string_view reasoning = text.substr(0, first_end);
  bool loses_text = text.rfind(closing) != first_end;
  if (const std::size_t begin = reasoning.rfind(opening); begin != std::string_view::npos) {
    loses_text = loses_text || !python_strip(reasoning.substr(0, begin)).empty();
    reasoning.remove_prefix(begin + opening.size());
  }
  return {without_outer_newlines(reasoning),
          without_leading_newlines(text.substr(text.rfind(closing) + closing.size())), loses_text};
}

/// The index of the last message in which the user asks something, and does not just pass on a tool's result.
std::size_t last_question_in(const Conversation& messages) {
  for (std::size_t index = messages.size(); index-- > 0;) {
    const std::string& text = messages[index].content;
    const bool is_result = text.starts_with("<tool_response>") && text.ends_with("</tool_response>");
    if (messages[index].role == "user" && !is_result) return index;
  }
  return messages.size();
}

class QwenWriter final : public ChatWriter {
 public:
  using ChatWriter::ChatWriter;

 private:
  [[nodiscard]] std::string generation_prompt() const override {
    return ChatWriter::generation_prompt() + (style().prompt_opens_think ? "<think>\n" : "");
  }

  void write_messages() override {
    markup(style().start);
    system_turn();
    const std::size_t last_question = last_question_in(messages());
    for (std::size_t index = first_turn(); index < messages().size(); ++index) {
      const Message& message = messages()[index];
      if (message.role == "tool") {
        tool_result(index);
      } else if (message.is_answer() && style().format == ChatFormat::Qwen3) {
        qwen3_answer(message, index > last_question, index + 1 == messages().size());
      } else {
        turn(message);
      }
    }
  }

  void system_turn() {
    if (tools().empty() || style().before_tools.empty()) {
      warn_of_unlisted_tools();
      if (first_turn() == 0) {
        markup(default_system_turn(style()));
      } else {
        turn(messages()[0]);
      }
      return;
    }
    markup(turn_markup().header("system"));
    if (has_system()) content(system_text() + "\n\n");
    markup(style().before_tools);
    for (const std::string& tool : tools()) content("\n" + python_json(OrderedJson::parse(tool)));
    markup(style().after_tools);
  }

  /// Results that follow each other share one turn of the user.
  void tool_result(std::size_t index) {
    const auto is_result = [&](std::size_t at) {
      return at < messages().size() && messages()[at].role == "tool";
    };
    if (index == 0 || !is_result(index - 1)) markup("<|im_start|>user");
    markup("\n<tool_response>\n");
    content(messages()[index].content);
    markup("\n</tool_response>");
    if (!is_result(index + 1)) markup(style().end + "\n");
  }

  /// Only answers to the last question keep their reasoning. The last message has a block even if it is
  /// empty.
  void qwen3_answer(const Message& message, bool to_last_question, bool is_last) {
    const ReasonedAnswer answer = split_reasoning(message);
    if (answer.loses_text) warn("leaves out an answer's text before <think>, and between two </think>");
    markup(turn_markup().header("assistant"));
    begin_answer();
    if (to_last_question && (is_last || !answer.reasoning.empty())) {
      markup("<think>\n");
      if (style().prompt_opens_think) begin_answer();
      content(without_outer_newlines(answer.reasoning));
      markup("\n</think>\n\n");
      content(without_leading_newlines(answer.content));
    } else {
      if (!answer.reasoning.empty())
        warn("leaves out the reasoning of answers before the user's last message");
      content(answer.content);
    }
    tagged_tool_calls(message, !answer.content.empty());
    end_answer(message);
    markup("\n");
  }
};

}  // namespace

ChatText write_qwen_chat(const ChatStyle& style, const Conversation& conversation, const Tools& tools,
                         bool add_prompt) {
  return QwenWriter{style, conversation, tools}.write(add_prompt);
}

}  // namespace troupe::train
