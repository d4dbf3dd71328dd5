// The chat format of Llama 3.1 and later: Llama 3's, with a date and tools.

#include "chat/chat_writer.hpp"
#include "chat/python_json.hpp"
#include "tokenizer/unicode.hpp"

#include <fmt/core.h>

namespace troupe::train {
namespace {

class Llama31Writer final : public ChatWriter {
 public:
  using ChatWriter::ChatWriter;

 private:
  void write_messages() override {
    markup(style().start + turn_markup().header("system"));
    if (!tools().empty()) markup("Environment: ipython\n");
    markup(style().date_lines);
    content(python_strip(system_text()));
    markup(style().end);
    std::size_t index = first_turn();
    if (!tools().empty()) question_with_tools(index++);
    for (; index < messages().size(); ++index) {
      const Message& message = messages()[index];
      if (message.role == "tool") {
        markup(turn_markup().header("ipython"));
        content(message.content_is_json ? message.content : python_json(message.content));
        markup(style().end);
      } else if (!message.tool_calls.empty()) {
        tool_call(index);
      } else {
        turn(message);
      }
    }
  }

  void question_with_tools(std::size_t index) {
    if (index >= messages().size() || messages()[index].role != "user")
      refuse(index, "is not the user's", R"(lists "tools" there)");
    markup(turn_markup().header("user") + style().before_tools);
    for (const std::string& tool : tools()) content(python_json(OrderedJson::parse(tool), 4) + "\n\n");
    content(python_strip(messages()[index].content));
    markup(style().end);
  }

  void tool_call(std::size_t index) {
    const Message& message = messages()[index];
    if (message.tool_calls.size() > 1)
      refuse(index, R"(has several "tool_calls")", "allows one in a message");
    warn_of_text_beside_calls(message);
    markup(turn_markup().header("assistant"));
    begin_answer();
    const ToolCall& call = message.tool_calls[0];
    content(fmt::format(R"({{"name": "{}", "parameters": {}}})", call.name, call.arguments));
    end_answer(message);
  }
};

}  // namespace

ChatText write_llama31_chat(const ChatStyle& style, const Conversation& conversation, const Tools& tools,
                            bool add_prompt) {
  return Llama31Writer{style, conversation, tools}.write(add_prompt);
}

}  // namespace troupe::train
