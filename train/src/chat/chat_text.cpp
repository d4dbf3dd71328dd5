#include "chat/chat_text.hpp"

#include <troupe/runtime/error.hpp>

#include "chat/python_json.hpp"
#include "tokenizer/unicode.hpp"

#include <fmt/core.h>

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

/// One tool in Mistral's list. Its templates write the strings at the top level without escapes.
std::string mistral_tool(const std::string& json) {
  const OrderedJson tool = OrderedJson::parse(json);
  const OrderedJson& function = tool.contains("function") ? tool["function"] : tool;
  std::string members;
  for (const auto& [key, value] : function.items()) {
    if (key == "return") continue;
    members += fmt::format(R"({}"{}": {})", members.empty() ? "" : ", ", key,
                           value.is_string() ? '"' + value.get<std::string>() + '"' : python_json(value));
  }
  return R"({"type": "function", "function": {)" + members + "}}";
}

/// Writes one conversation. It has a `write_` function for each family of formats.
class ChatWriter {
 public:
  ChatWriter(const ChatStyle& style, const Conversation& messages, const Tools& tools)
      : style_{style},
        turn_markup_{turn_markup_of(style.format)},
        messages_{messages},
        tools_{tools},
        first_turn_{!messages.empty() && messages[0].role == "system" ? 1U : 0U} {}

  ChatText write(bool add_prompt) && {
    std::string prompt = turn_markup_.header("assistant");
    switch (style_.format) {
      case ChatFormat::Qwen25:
      case ChatFormat::Qwen3:
        write_qwen();
        if (style_.prompt_opens_think) prompt += "<think>\n";
        break;
      case ChatFormat::Llama31:
        write_llama31();
        break;
      case ChatFormat::Llama2:
      case ChatFormat::Mistral:
        write_instructions();
        prompt.clear();
        break;
      case ChatFormat::MistralV03:
      case ChatFormat::MistralNemo:
        write_instructions_with_tools();
        prompt.clear();
        break;
      default:
        write_turns();
    }
    if (add_prompt) markup(prompt);
    for (const Message& message : messages_) warn_of_unused_keys(message);
    return std::move(chat_);
  }

 private:
  void markup(std::string_view text) { chat_.text += text; }

  void content(std::string_view text) {
    if (!text.empty()) chat_.literal.push_back({chat_.text.size(), chat_.text.size() + text.size()});
    chat_.text += text;
  }

  void begin_answer() { answer_begin_ = chat_.text.size(); }

  void end_answer(const Message& message) {
    markup(style_.end);
    chat_.answers.push_back({{answer_begin_, chat_.text.size()}, message.has_loss});
  }

  /// `rest` continues a sentence whose subject is the format.
  void warn(std::string_view rest) {
    chat_.warnings.insert(fmt::format(R"(the chat format "{}" {})", name_of(style_.format), rest));
  }

  [[noreturn]] void refuse(std::size_t index, std::string_view fault, std::string_view rule) const {
    throw InvalidData{fmt::format(R"(message {} {}, but the chat format "{}" {})", index + 1, fault,
                                  name_of(style_.format), rule)};
  }

  [[nodiscard]] bool has_system() const { return first_turn_ != 0 || !style_.system_prompt.empty(); }
  [[nodiscard]] const std::string& system_text() const {
    return first_turn_ != 0 ? messages_[0].content : style_.system_prompt;
  }

  void warn_of_unused_keys(const Message& message) {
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

  void warn_of_unlisted_tools() {
    if (!tools_.empty()) warn(R"(has no way to list tools for this model, so "tools" is not trained on)");
  }

  void warn_of_text_beside_calls(const Message& message) {
    if (!message.content.empty()) warn(R"(leaves out the "content" of a message that has "tool_calls")");
  }

  void tagged_tool_calls(const Message& message, bool follows_text) {
    for (const ToolCall& call : message.tool_calls) {
      if (std::exchange(follows_text, true)) markup("\n");
      const bool as_given = style_.keeps_argument_text && !call.argument_text.empty();
      markup("<tool_call>\n");
      content(fmt::format(R"({{"name": "{}", "arguments": {}}})", call.name,
                          as_given ? call.argument_text : call.arguments));
      markup("\n</tool_call>");
    }
  }

  /// One turn of a format that has a TurnMarkup.
  void turn(const Message& message) {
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

  /// ChatML, Llama 3 and plain.
  void write_turns() {
    warn_of_unlisted_tools();
    markup(style_.start);
    if (first_turn_ == 0) markup(default_system_turn(style_));
    for (const Message& message : messages_) {
      if (!message.tool_calls.empty())
        warn(R"(does not define "tool_calls", so they are trained on as JSON in <tool_call> tags)");
      turn(message);
    }
  }

  void write_qwen() {
    markup(style_.start);
    qwen_system_turn();
    const std::size_t last_question = last_question_in(messages_);
    for (std::size_t index = first_turn_; index < messages_.size(); ++index) {
      const Message& message = messages_[index];
      if (message.role == "tool") {
        qwen_tool_result(index);
      } else if (message.is_answer() && style_.format == ChatFormat::Qwen3) {
        qwen3_answer(message, index > last_question, index + 1 == messages_.size());
      } else {
        turn(message);
      }
    }
  }

  void qwen_system_turn() {
    if (tools_.empty() || style_.before_tools.empty()) {
      warn_of_unlisted_tools();
      if (first_turn_ == 0) markup(default_system_turn(style_));
      if (first_turn_ != 0) turn(messages_[0]);
      return;
    }
    markup(turn_markup_.header("system"));
    if (has_system()) content(system_text() + "\n\n");
    markup(style_.before_tools);
    for (const std::string& tool : tools_) content("\n" + python_json(OrderedJson::parse(tool)));
    markup(style_.after_tools);
  }

  /// Results that follow each other share one turn of the user.
  void qwen_tool_result(std::size_t index) {
    const auto is_result = [&](std::size_t at) {
      return at < messages_.size() && messages_[at].role == "tool";
    };
    if (index == 0 || !is_result(index - 1)) markup("<|im_start|>user");
    markup("\n<tool_response>\n");
    content(messages_[index].content);
    markup("\n</tool_response>");
    if (!is_result(index + 1)) markup(style_.end + "\n");
  }

  /// Only answers to the last question keep their reasoning. The last message has a block even if it is
  /// empty.
  void qwen3_answer(const Message& message, bool to_last_question, bool is_last) {
    const ReasonedAnswer answer = split_reasoning(message);
    if (answer.loses_text) warn("leaves out an answer's text before <think>, and between two </think>");
    markup(turn_markup_.header("assistant"));
    begin_answer();
    if (to_last_question && (is_last || !answer.reasoning.empty())) {
      markup("<think>\n");
      if (style_.prompt_opens_think) begin_answer();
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

  void write_llama31() {
    markup(style_.start + turn_markup_.header("system"));
    if (!tools_.empty()) markup("Environment: ipython\n");
    markup(style_.date_lines);
    content(python_strip(system_text()));
    markup(style_.end);
    std::size_t index = first_turn_;
    if (!tools_.empty()) llama31_question_with_tools(index++);
    for (; index < messages_.size(); ++index) {
      const Message& message = messages_[index];
      if (message.role == "tool") {
        markup(turn_markup_.header("ipython"));
        content(message.content_is_json ? message.content : python_json(message.content));
        markup(style_.end);
      } else if (!message.tool_calls.empty()) {
        llama31_tool_call(index);
      } else {
        turn(message);
      }
    }
  }

  void llama31_question_with_tools(std::size_t index) {
    if (index >= messages_.size() || messages_[index].role != "user")
      refuse(index, "is not the user's", R"(lists "tools" there)");
    markup(turn_markup_.header("user") + style_.before_tools);
    for (const std::string& tool : tools_) content(python_json(OrderedJson::parse(tool), 4) + "\n\n");
    content(python_strip(messages_[index].content));
    markup(style_.end);
  }

  void llama31_tool_call(std::size_t index) {
    const Message& message = messages_[index];
    if (message.tool_calls.size() > 1)
      refuse(index, R"(has several "tool_calls")", "allows one in a message");
    warn_of_text_beside_calls(message);
    markup(turn_markup_.header("assistant"));
    begin_answer();
    const ToolCall& call = message.tool_calls[0];
    content(fmt::format(R"({{"name": "{}", "parameters": {}}})", call.name, call.arguments));
    end_answer(message);
  }

  /// The [INST] formats have no headers, so only its place tells whose a message is.
  void require_alternating_roles(bool allows_tools) const {
    bool users_turn = true;
    for (std::size_t index = first_turn_; index < messages_.size(); ++index) {
      const Message& message = messages_[index];
      if (message.role == "tool" || !message.tool_calls.empty()) {
        if (allows_tools) continue;
        refuse(index, message.role == "tool" ? R"(has the role "tool")" : R"(has "tool_calls")",
               "has no tools");
      }
      if (message.role != (users_turn ? "user" : "assistant")) {
        refuse(index, fmt::format(R"(has the role "{}")", message.role),
               "needs the user and the assistant to take turns, after any system message");
      }
      users_turn = !users_turn;
    }
    if (first_turn_ == messages_.size()) refuse(first_turn_, "is missing", "needs a message from the user");
  }

  /// Llama 2, and Mistral v0.1 and v0.2. The system message is part of the first question.
  void write_instructions() {
    require_alternating_roles(false);
    warn_of_unlisted_tools();
    const bool llama = style_.format == ChatFormat::Llama2;
    if (!llama) markup(style_.start);
    for (std::size_t index = first_turn_; index < messages_.size(); ++index) {
      const bool with_system = index == first_turn_ && has_system();
      if (llama) {
        llama2_turn(messages_[index], with_system);
      } else {
        mistral_turn(messages_[index], with_system);
      }
    }
  }

  void llama2_turn(const Message& message, bool with_system) {
    if (message.is_answer()) {
      begin_answer();
      content(fmt::format(" {} ", python_strip(message.content)));
      end_answer(message);
      return;
    }
    const std::string system = with_system ? "<<SYS>>\n" + system_text() + "\n<</SYS>>\n\n" : "";
    markup(style_.start + "[INST] ");
    content(python_strip(system + message.content));
    markup(" [/INST]");
  }

  void mistral_turn(const Message& message, bool with_system) {
    if (message.is_answer()) {
      begin_answer();
      content((style_.space_before_answer ? " " : "") + message.content);
      end_answer(message);
      if (style_.space_after_answer) markup(" ");
      return;
    }
    markup(style_.space_before_question ? " [INST] " : "[INST] ");
    if (with_system) content(system_text() + "\n\n");
    content(message.content);
    markup(" [/INST]");
  }

  /// Mistral v0.3 and Nemo. Nemo's differs in having no space after its control tokens.
  void write_instructions_with_tools() {
    require_alternating_roles(true);
    const auto last_question =
        std::ranges::find(messages_.rbegin(), messages_.rend(), "user", &Message::role);
    if (has_system() && messages_.back().role != "user") {
      warn(
          "writes the system message only when the user speaks last, so it is not trained on; put its text "
          "in the user's message");
    }
    markup(style_.start);
    for (std::size_t index = first_turn_; index < messages_.size(); ++index) {
      const Message& message = messages_[index];
      if (message.role == "user") {
        // The template finds the last question by its text, so an earlier copy of it lists the tools too.
        if (!tools_.empty() && message == *last_question) mistral_tool_list();
        control_token("[INST]");
        if (index + 1 == messages_.size() && has_system()) content(system_text() + "\n\n");
        content(message.content);
        markup("[/INST]");
      } else if (message.role == "tool") {
        control_token("[TOOL_RESULTS]");
        content(fmt::format(R"({{"content": {}, "call_id": "{}"}})", message.content,
                            mistral_call_id(index, message.tool_call_id, "tool_call_id")));
        markup("[/TOOL_RESULTS]");
      } else {
        mistral_answer_with_tools(index);
      }
    }
  }

  void control_token(std::string_view token) {
    markup(token);
    if (style_.format == ChatFormat::MistralV03) markup(" ");
  }

  void mistral_tool_list() {
    control_token("[AVAILABLE_TOOLS]");
    for (const std::string& tool : tools_)
      content((&tool == tools_.data() ? "[" : ", ") + mistral_tool(tool));
    markup("][/AVAILABLE_TOOLS]");
  }

  [[nodiscard]] std::string mistral_call_id(std::size_t index, const std::string& id,
                                            std::string_view key) const {
    if (id.size() == 9) return id;
    refuse(index,
           id.empty() ? fmt::format(R"(has no "{}")", key) : fmt::format(R"(has the "{}" "{:.40}")", key, id),
           "needs one of 9 letters and digits for each tool call");
  }

  void mistral_answer_with_tools(std::size_t index) {
    const Message& message = messages_[index];
    begin_answer();
    if (message.tool_calls.empty()) {
      const bool nemo = style_.format == ChatFormat::MistralNemo;
      content(nemo ? message.content : fmt::format(" {}", python_strip(message.content)));
    } else {
      warn_of_text_beside_calls(message);
      control_token("[TOOL_CALLS]");
      for (const ToolCall& call : message.tool_calls) {
        content(fmt::format(R"({}{{"name": {}, "arguments": {}, "id": "{}"}})",
                            &call == message.tool_calls.data() ? "[" : ", ", python_json(call.name),
                            call.arguments, mistral_call_id(index, call.id, "id")));
      }
      markup("]");
    }
    end_answer(message);
  }

  const ChatStyle& style_;
  TurnMarkup turn_markup_;
  const Conversation& messages_;
  const Tools& tools_;
  std::size_t first_turn_;  ///< The index of the first message after any leading system message.
  std::size_t answer_begin_ = 0;
  ChatText chat_;
};

}  // namespace

ChatText write_chat(const ChatStyle& style, const Conversation& conversation, const Tools& tools,
                    bool add_prompt) {
  return ChatWriter{style, conversation, tools}.write(add_prompt);
}

}  // namespace troupe::train
