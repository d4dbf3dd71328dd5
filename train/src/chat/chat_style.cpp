#include "chat/chat_style.hpp"

#include "tokenizer/unicode.hpp"

#include <fmt/core.h>

#include <cctype>

namespace troupe::train {

std::vector<std::string> special_tokens_of(ChatFormat format) {
  switch (format) {
    case ChatFormat::ChatMl:
    case ChatFormat::Qwen25:
    case ChatFormat::Qwen3:
      return {"<|im_start|>", "<|im_end|>"};
    case ChatFormat::Llama3:
    case ChatFormat::Llama31:
      return {"<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"};
    case ChatFormat::Llama2:
    case ChatFormat::Mistral:
      return {"<s>", "</s>"};
    case ChatFormat::MistralV03:
    case ChatFormat::MistralNemo:
      return {"<s>", "[INST]", "[/INST]", "</s>"};
    case ChatFormat::Plain:
    case ChatFormat::Auto:
      break;
  }
  return {};
}

ChatStyle basic_style(ChatFormat format) {
  ChatStyle style{.format = format, .keeps_argument_text = format == ChatFormat::Qwen3};
  const std::vector<std::string> special = special_tokens_of(format);
  if (special.empty()) return style;
  if (special.front() != "<|im_start|>") style.start = special.front();
  style.end = special.back();
  return style;
}

TurnMarkup turn_markup_of(ChatFormat format) {
  if (format == ChatFormat::Llama3 || format == ChatFormat::Llama31) {
    return {
        .before_role = "<|start_header_id|>", .after_role = "<|end_header_id|>\n\n", .trimmed_content = true};
  }
  if (format != ChatFormat::Plain)
    return {.before_role = "<|im_start|>", .after_role = "\n", .after_turn = "\n"};
  // The space belongs to the answer, because GPT-2 joins it to the word that follows.
  return {.after_role = ":",
          .before_content = " ",
          .after_turn = "\n",
          .capital_role = true,
          .only_answers_end = true};
}

std::string TurnMarkup::header(std::string role) const {
  if (capital_role) role[0] = static_cast<char>(std::toupper(static_cast<unsigned char>(role[0])));
  return fmt::format("{}{}{}", before_role, role, after_role);
}

std::string default_system_turn(const ChatStyle& style) {
  if (style.system_prompt.empty()) return "";
  const TurnMarkup markup = turn_markup_of(style.format);
  return fmt::format("{}{}{}{}{}", markup.header("system"), markup.before_content,
                     markup.trimmed_content ? python_strip(style.system_prompt) : style.system_prompt,
                     markup.only_answers_end ? "" : style.end, markup.after_turn);
}

}  // namespace troupe::train
