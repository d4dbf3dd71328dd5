#pragma once

#include <troupe/train/data_config.hpp>

#include <array>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::train {

/// The values of `data.chat_format`, in the order of ChatFormat.
inline constexpr auto chat_format_names =
    std::to_array<std::string_view>({"chatml", "llama3", "plain", "auto", "qwen2.5", "qwen3", "llama2",
                                     "llama3.1", "mistral", "mistral-v0.3", "mistral-nemo"});

[[nodiscard]] inline std::string_view name_of(ChatFormat format) {
  return chat_format_names.at(static_cast<std::size_t>(format));
}

/// The special tokens that a format spells its turns with, the end of an answer last. Plain has none.
[[nodiscard]] std::vector<std::string> special_tokens_of(ChatFormat format);

/// A chat format, with what it takes from one model.
struct ChatStyle {
  ChatFormat format = ChatFormat::Plain;  ///< Never Auto.
  std::string start;                      ///< The token that a conversation begins with, if any.
  std::string end;                        ///< The token that an answer ends with.
  std::string system_prompt;  ///< For a conversation that begins with no system message, unless empty.

  // The wording of the model's own template. Without `before_tools`, Qwen's formats cannot list tools.
  std::string before_tools;
  std::string after_tools;
  std::string date_lines;  ///< Llama 3.1 begins its system message with these.

  // Where the templates of one format differ.
  bool keeps_argument_text = false;   ///< Qwen: arguments that are given as a string are written as they are.
  bool prompt_opens_think = false;    ///< Qwen3: the prompt ends with <think>, so the model must think.
  bool space_before_question = true;  ///< Mistral v0.1 and v0.2, as the next two.
  bool space_before_answer = true;
  bool space_after_answer = false;

  /// Whether a conversation's tools are part of its text.
  [[nodiscard]] bool lists_tools() const {
    return !before_tools.empty() || format == ChatFormat::MistralV03 || format == ChatFormat::MistralNemo;
  }

  /// Whether a space that begins an answer is the format's, and no part of the answer.
  [[nodiscard]] bool has_space_before_answer() const {
    return format == ChatFormat::Plain || format == ChatFormat::Llama2 || format == ChatFormat::Mistral ||
           format == ChatFormat::MistralV03;
  }

  /// The same format in Jinja, as transformers' `apply_chat_template` takes it. Throws InvalidArgument for
  /// Llama 3.1, which is only ever used with the model's own template.
  [[nodiscard]] std::string jinja_template() const;
};

/// A format as it is when a model's template adds nothing to it. Plain's tokens are left empty.
[[nodiscard]] ChatStyle basic_style(ChatFormat format);

/// How ChatML, Llama 3 and plain write a turn: before_role, the role, after_role, before_content, the
/// content, the end token, and after_turn.
struct TurnMarkup {
  std::string_view before_role;
  std::string_view after_role;
  std::string_view before_content;
  std::string_view after_turn;
  bool capital_role = false;
  bool trimmed_content = false;
  bool only_answers_end = false;  ///< Other turns have no end token.

  [[nodiscard]] std::string header(std::string role) const;
};

[[nodiscard]] TurnMarkup turn_markup_of(ChatFormat format);

/// The whole turn of a style's default system prompt, in ChatML, Llama 3 or plain. It is empty without one.
[[nodiscard]] std::string default_system_turn(const ChatStyle& style);

}  // namespace troupe::train
