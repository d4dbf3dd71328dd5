#pragma once

#include "chat/chat.hpp"
#include "files/hugging_face.hpp"

#include <optional>
#include <string>

namespace troupe::train {

[[nodiscard]] bool has_chat_template(const ModelFiles& model);

/// The format of the model's own chat template, if it has one that Troupe knows.
[[nodiscard]] std::optional<ChatFormat> own_chat_format(const Tokenizer& tokenizer, const ModelFiles& model);

/// Fits `format` to a model, whose tokenizer is `tokenizer`, and edits the model's files so that whoever
/// loads them chats in that format and stops at its end token. Without a `system_prompt`, that of the
/// model's own template is used. The result names the format that Auto has found. Throws InvalidArgument if
/// Auto finds none, or if the tokenizer lacks one of the format's tokens.
[[nodiscard]] ChatStyle adopt_chat_format(ChatFormat format, const std::optional<std::string>& system_prompt,
                                          const Tokenizer& tokenizer, ModelFiles& model);

}  // namespace troupe::train
