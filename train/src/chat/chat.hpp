#pragma once

#include <troupe/train/config.hpp>
#include <troupe/train/tokenizer.hpp>

#include "chat/chat_style.hpp"
#include "chat/conversation.hpp"

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace troupe::train {

struct ChatText;

struct EncodedChat {
  std::vector<std::int32_t> tokens;
  std::vector<bool> in_answer;  ///< For each token. An answer's end token is part of it; its header is not.
  std::set<std::string> warnings;           ///< About what the chat format leaves out.
  std::optional<std::string> drop_warning;  ///< About what the tokenizer leaves out.
};

/// Turns conversations into tokens. A special token that is spelled within a message stays text. Callable
/// from any thread. Encoding throws InvalidData for a conversation that the format cannot write.
class ChatEncoder {
 public:
  /// Throws InvalidArgument if the tokenizer has no token for the style's `end`.
  ChatEncoder(Tokenizer tokenizer, ChatStyle style);

  /// Up to the end token of the last answer. The tokens are those of the whole text encoded at once.
  [[nodiscard]] EncodedChat encode(const Conversation& conversation, const Tools& tools = {}) const;
  /// The whole conversation, and then the header of an answer.
  [[nodiscard]] std::vector<std::int32_t> encode_prompt(const Conversation& conversation,
                                                        const Tools& tools = {}) const;

  [[nodiscard]] const Tokenizer& tokenizer() const { return tokenizer_; }
  [[nodiscard]] const ChatStyle& style() const { return style_; }
  [[nodiscard]] std::int32_t end_token() const { return end_token_; }

 private:
  [[nodiscard]] std::vector<std::int32_t> encode_part(const ChatText& chat, TextRange part) const;

  Tokenizer tokenizer_;
  ChatStyle style_;
  std::int32_t end_token_;
  std::vector<std::int32_t> format_tokens_;
};

}  // namespace troupe::train
