#pragma once

#include <troupe/train/tokenizer.hpp>

#include "chat/chat_style.hpp"
#include "chat/conversation.hpp"

#include <set>
#include <string>
#include <vector>

namespace troupe::train {

/// A conversation as a chat format writes it.
struct ChatText {
  struct Answer {
    TextRange range;  ///< From after its header to after its end token.
    bool has_loss = true;
  };

  std::string text;
  std::vector<TextRange> literal;  ///< What came from the messages, and not from the format.
  std::vector<Answer> answers;
  std::set<std::string> warnings;  ///< About what the text leaves out.
};

/// The text that `apply_chat_template` gives for the format's template. With `add_prompt`, the header of one
/// more answer follows. Throws InvalidData for a conversation that the format cannot write.
[[nodiscard]] ChatText write_chat(const ChatStyle& style, const Conversation& conversation,
                                  const Tools& tools, bool add_prompt);

}  // namespace troupe::train
