#pragma once

#include "chat/chat.hpp"
#include "files/hugging_face.hpp"

#include <optional>
#include <string>

namespace troupe::train {

/// Fits `format` to a model, whose tokenizer is `tokenizer`, and edits the model's files so that whoever
/// loads them chats in that format and stops at its end token. Without a `system_prompt`, that of the
/// model's own ChatML template is used. Throws InvalidArgument if the tokenizer lacks one of the format's
/// tokens.
[[nodiscard]] ChatStyle adopt_chat_format(ChatFormat format, const std::optional<std::string>& system_prompt,
                                          const Tokenizer& tokenizer, ModelFiles& model);

}  // namespace troupe::train
