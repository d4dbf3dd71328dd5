#pragma once

// Tells which chat format a model's template has, from the text that the template can write.

#include <troupe/train/tokenizer.hpp>

#include "chat/chat_style.hpp"

#include <optional>
#include <string>

namespace troupe::train {

/// A model's chat template, and the tokens that it can refer to. What the model lacks is empty.
struct ModelTemplate {
  std::string jinja;
  std::string file;  ///< That holds it.
  std::string bos_token;
  std::string eos_token;
};

/// The style that the template writes, or nothing if it writes any text that no chat format has.
[[nodiscard]] std::optional<ChatStyle> recognize_template(const ModelTemplate& own,
                                                          const Tokenizer& tokenizer);

/// `format` with as much of the template's wording as applies to it: its start token, its default system
/// prompt and its words around tools. Only the formats that build on ChatML take any.
[[nodiscard]] ChatStyle style_with_wording(ChatFormat format, const ModelTemplate& own,
                                           const Tokenizer& tokenizer);

/// The plain format, with the tokenizer's own start and end tokens.
[[nodiscard]] ChatStyle plain_style(const ModelTemplate& own, const Tokenizer& tokenizer);

/// The start of what the template writes, in quotes, to tell it by in a message.
[[nodiscard]] std::string template_excerpt(const ModelTemplate& own);

}  // namespace troupe::train
