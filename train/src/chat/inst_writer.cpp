// The chat formats that put the user's messages between [INST] and [/INST]: those of Llama 2 and Mistral.

#include "chat/chat_writer.hpp"
#include "chat/python_json.hpp"
#include "tokenizer/unicode.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace troupe::train {
namespace {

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

class InstWriter final : public ChatWriter {
 public:
  using ChatWriter::ChatWriter;

 private:
  [[nodiscard]] std::string generation_prompt() const override { return ""; }

  void write_messages() override {
    if (style().format == ChatFormat::Llama2 || style().format == ChatFormat::Mistral) {
      write_instructions();
    } else {
      write_instructions_with_tools();
    }
  }

  /// The [INST] formats have no headers, so only a message's position tells its role.
  void require_alternating_roles(bool allows_tools) const {
    bool users_turn = true;
    for (std::size_t index = first_turn(); index < messages().size(); ++index) {
      const Message& message = messages()[index];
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
    if (first_turn() == messages().size())
      refuse(first_turn(), "is missing", "needs a message from the user");
  }

  /// Llama 2, and Mistral v0.1 and v0.2. The system message is part of the first question.
  void write_instructions() {
    require_alternating_roles(false);
    warn_of_unlisted_tools();
    const bool llama = style().format == ChatFormat::Llama2;
    if (!llama) markup(style().start);
    for (std::size_t index = first_turn(); index < messages().size(); ++index) {
      const bool with_system = index == first_turn() && has_system();
      if (llama) {
        llama2_turn(messages()[index], with_system);
      } else {
        mistral_turn(messages()[index], with_system);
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
    markup(style().start + "[INST] ");
    content(python_strip(system + message.content));
    markup(" [/INST]");
  }

  void mistral_turn(const Message& message, bool with_system) {
    if (message.is_answer()) {
      begin_answer();
      content((style().space_before_answer ? " " : "") + message.content);
      end_answer(message);
      if (style().space_after_answer) markup(" ");
      return;
    }
    markup(style().space_before_question ? " [INST] " : "[INST] ");
    if (with_system) content(system_text() + "\n\n");
    content(message.content);
    markup(" [/INST]");
  }

  /// Mistral v0.3 and Nemo. Nemo's differs in having no space after its control tokens.
  void write_instructions_with_tools() {
    require_alternating_roles(true);
    const auto last_question =
        std::ranges::find(messages().rbegin(), messages().rend(), "user", &Message::role);
    if (has_system() && messages().back().role != "user") {
      warn(
          "writes the system message only when the user speaks last, so it is not trained on; put its text "
          "in the user's message");
    }
    markup(style().start);
    for (std::size_t index = first_turn(); index < messages().size(); ++index) {
      const Message& message = messages()[index];
      if (message.role == "user") {
        // The template finds the last question by its text, so an earlier copy of it lists the tools too.
        if (!tools().empty() && message == *last_question) mistral_tool_list();
        control_token("[INST]");
        if (index + 1 == messages().size() && has_system()) content(system_text() + "\n\n");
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
    if (style().format == ChatFormat::MistralV03) markup(" ");
  }

  void mistral_tool_list() {
    control_token("[AVAILABLE_TOOLS]");
    for (const std::string& tool : tools())
      content((&tool == tools().data() ? "[" : ", ") + mistral_tool(tool));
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
    const Message& message = messages()[index];
    begin_answer();
    if (message.tool_calls.empty()) {
      const bool nemo = style().format == ChatFormat::MistralNemo;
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
};

}  // namespace

ChatText write_inst_chat(const ChatStyle& style, const Conversation& conversation, const Tools& tools,
                         bool add_prompt) {
  return InstWriter{style, conversation, tools}.write(add_prompt);
}

}  // namespace troupe::train
