#pragma once

#include <troupe/train/config.hpp>
#include <troupe/train/tokenizer.hpp>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::train {

struct Message {
  std::string role;  ///< "system", "user", "assistant" or "tool"
  std::string content;

  [[nodiscard]] bool is_answer() const { return role == "assistant"; }
  bool operator==(const Message&) const = default;
};

using Conversation = std::vector<Message>;

/// A chat format, with what it takes from one model.
struct ChatStyle {
  ChatFormat format = ChatFormat::Plain;
  std::string start;          ///< The token that a conversation begins with, if any.
  std::string end;            ///< The token that an answer ends with.
  std::string system_prompt;  ///< For a conversation that begins with no system message, unless empty.

  /// The same format in Jinja, as transformers' `apply_chat_template` takes it.
  [[nodiscard]] std::string jinja_template() const;
};

/// The special tokens that a format spells its turns with, the end of an answer last. Plain has none.
[[nodiscard]] std::vector<std::string> special_tokens_of(ChatFormat format);

struct EncodedChat {
  std::vector<std::int32_t> tokens;
  std::vector<bool> in_answer;  ///< For each token. An answer's end token is part of it; its header is not.
};

/// Turns conversations into tokens. Callable from any thread.
class ChatEncoder {
 public:
  ChatEncoder(Tokenizer tokenizer, ChatStyle style);

  /// Up to the end token of the last answer. The tokens are those of the whole text encoded at once.
  [[nodiscard]] EncodedChat encode(const Conversation& conversation) const;
  /// The whole conversation, and then the header of an answer.
  [[nodiscard]] std::vector<std::int32_t> encode_prompt(const Conversation& conversation) const;

  [[nodiscard]] const Tokenizer& tokenizer() const { return tokenizer_; }
  [[nodiscard]] std::int32_t end_token() const { return end_token_; }

 private:
  Tokenizer tokenizer_;
  ChatStyle style_;
  std::int32_t end_token_;
};

}  // namespace troupe::train
