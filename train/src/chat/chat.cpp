#include "chat/chat.hpp"

#include "files/json.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>

namespace troupe::train {
namespace {

/// A turn is: before_role, the role, after_role, before_content, the content, the end token, after_turn.
struct TurnSpelling {
  std::string_view before_role;
  std::string_view after_role;
  std::string_view before_content;
  std::string_view after_turn;
  bool capital_role = false;
  bool trimmed_content = false;
  bool only_answers_end = false;  ///< Other turns have no end token.
};

TurnSpelling spelling_of(ChatFormat format) {
  if (format == ChatFormat::ChatMl)
    return {.before_role = "<|im_start|>", .after_role = "\n", .after_turn = "\n"};
  if (format == ChatFormat::Llama3) {
    return {
        .before_role = "<|start_header_id|>", .after_role = "<|end_header_id|>\n\n", .trimmed_content = true};
  }
  // The space belongs to the answer, because GPT-2 joins it to the word that follows.
  return {.after_role = ":",
          .before_content = " ",
          .after_turn = "\n",
          .capital_role = true,
          .only_answers_end = true};
}

std::string_view without_outer_space(std::string_view text) {
  constexpr std::string_view space = " \t\n\v\f\r";
  text.remove_prefix(std::min(text.find_first_not_of(space), text.size()));
  return text.substr(0, text.find_last_not_of(space) + 1);
}

std::string turn_header(const ChatStyle& style, std::string role) {
  const TurnSpelling spelling = spelling_of(style.format);
  if (spelling.capital_role) role[0] = static_cast<char>(std::toupper(static_cast<unsigned char>(role[0])));
  return fmt::format("{}{}{}", spelling.before_role, role, spelling.after_role);
}

std::string turn_body(const ChatStyle& style, const Message& message) {
  const TurnSpelling spelling = spelling_of(style.format);
  return fmt::format("{}{}{}", spelling.before_content,
                     spelling.trimmed_content ? without_outer_space(message.content) : message.content,
                     spelling.only_answers_end && !message.is_answer() ? "" : style.end);
}

std::string whole_turn(const ChatStyle& style, const Message& message) {
  return fmt::format("{}{}{}", turn_header(style, message.role), turn_body(style, message),
                     spelling_of(style.format).after_turn);
}

std::string default_system_turn(const ChatStyle& style) {
  return style.system_prompt.empty() ? "" : whole_turn(style, {"system", style.system_prompt});
}

std::string opening_of(const ChatStyle& style, const Conversation& conversation) {
  const bool has_system = !conversation.empty() && conversation[0].role == "system";
  return style.start + (has_system ? "" : default_system_turn(style));
}

}  // namespace

std::vector<std::string> special_tokens_of(ChatFormat format) {
  if (format == ChatFormat::ChatMl) return {"<|im_start|>", "<|im_end|>"};
  if (format == ChatFormat::Llama3)
    return {"<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"};
  return {};
}

std::string ChatStyle::jinja_template() const {
  const TurnSpelling spelling = spelling_of(format);
  const auto literal = [](std::string_view text) { return Json(text).dump(); };
  const auto printed = [](const std::string& expression) { return "{{ " + expression + " }}"; };
  std::string text = printed(literal(start));
  text += printed(literal(default_system_turn(*this)) + " if messages[0].role != 'system' else ''");
  text += "{% for message in messages %}";
  text += printed(fmt::format("{} + (message.role{}) + {} + {} + (message.content{})",
                              literal(spelling.before_role), spelling.capital_role ? " | capitalize" : "",
                              literal(spelling.after_role), literal(spelling.before_content),
                              spelling.trimmed_content ? " | trim" : ""));
  text +=
      printed(literal(end) + (spelling.only_answers_end ? " if message.role == 'assistant' else ''" : ""));
  text += printed(literal(spelling.after_turn)) + "{% endfor %}";
  return text + printed(literal(turn_header(*this, "assistant")) + " if add_generation_prompt else ''");
}

ChatEncoder::ChatEncoder(Tokenizer tokenizer, ChatStyle style)
    : tokenizer_{std::move(tokenizer)},
      style_{std::move(style)},
      end_token_{tokenizer_.encode(style_.end).at(0)} {}

EncodedChat ChatEncoder::encode(const Conversation& conversation) const {
  EncodedChat chat;
  std::string unanswered = opening_of(style_, conversation);
  for (const Message& message : conversation) {
    if (!message.is_answer()) {
      unanswered += whole_turn(style_, message);
      continue;
    }
    unanswered += turn_header(style_, message.role);
    // White space at an answer's start may join the header's into one token, which is then the answer's.
    const std::vector<std::int32_t> prompt = tokenizer_.encode(unanswered);
    const std::vector<std::int32_t> both = tokenizer_.encode(unanswered + turn_body(style_, message));
    const auto shared = static_cast<std::size_t>(std::ranges::mismatch(prompt, both).in1 - prompt.begin());
    chat.in_answer.resize(chat.tokens.size() + shared, false);
    chat.tokens.insert(chat.tokens.end(), both.begin(), both.end());
    chat.in_answer.resize(chat.tokens.size(), true);
    unanswered = spelling_of(style_.format).after_turn;
  }
  return chat;
}

std::vector<std::int32_t> ChatEncoder::encode_prompt(const Conversation& conversation) const {
  std::string text = opening_of(style_, conversation);
  for (const Message& message : conversation) text += whole_turn(style_, message);
  return tokenizer_.encode(text + turn_header(style_, "assistant"));
}

}  // namespace troupe::train
