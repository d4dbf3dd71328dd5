#include "chat/chat_text.hpp"

#include "chat/chat_writer.hpp"

namespace troupe::train {

ChatText write_chat(const ChatStyle& style, const Conversation& conversation, const Tools& tools,
                    bool add_prompt) {
  switch (style.format) {
    case ChatFormat::Qwen25:
    case ChatFormat::Qwen3:
      return write_qwen_chat(style, conversation, tools, add_prompt);
    case ChatFormat::Llama31:
      return write_llama31_chat(style, conversation, tools, add_prompt);
    case ChatFormat::Llama2:
    case ChatFormat::Mistral:
    case ChatFormat::MistralV03:
    case ChatFormat::MistralNemo:
      return write_inst_chat(style, conversation, tools, add_prompt);
    default:
      return ChatWriter{style, conversation, tools}.write(add_prompt);
  }
}

}  // namespace troupe::train
