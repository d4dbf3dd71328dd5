#pragma once

#include "chat/chat_text.hpp"

namespace troupe::train {

/// Writes one conversation. On its own it writes ChatML, Llama 3 or plain. The other formats subclass it.
class ChatWriter {
 public:
  /// All three must outlive this.
  ChatWriter(const ChatStyle& style, const Conversation& messages, const Tools& tools);
  ChatWriter(const ChatWriter&) = delete;
  ChatWriter& operator=(const ChatWriter&) = delete;
  virtual ~ChatWriter() = default;

  /// As `write_chat`.
  [[nodiscard]] ChatText write(bool add_prompt) &&;

 protected:
  virtual void write_messages();
  /// What comes before an answer that the model is to write.
  [[nodiscard]] virtual std::string generation_prompt() const { return turn_markup_.header("assistant"); }

  /// Appends the format's own text, in which special tokens count as such.
  void markup(std::string_view text);
  /// Appends text from a message, in which special tokens stay text.
  void content(std::string_view text);
  /// What lies between these two has a loss. The second appends the end token.
  void begin_answer();
  void end_answer(const Message& message);
  /// One turn of a format that has a TurnMarkup.
  void turn(const Message& message);
  void tagged_tool_calls(const Message& message, bool follows_text);

  [[nodiscard]] bool has_system() const;
  [[nodiscard]] const std::string& system_text() const;

  /// `rest` continues a sentence whose subject is the format.
  void warn(std::string_view rest);
  void warn_of_unlisted_tools();
  void warn_of_text_beside_calls(const Message& message);
  /// Throws InvalidData about the message at `index`.
  [[noreturn]] void refuse(std::size_t index, std::string_view fault, std::string_view rule) const;

  [[nodiscard]] const ChatStyle& style() const { return style_; }
  [[nodiscard]] const TurnMarkup& turn_markup() const { return turn_markup_; }
  [[nodiscard]] const Conversation& messages() const { return messages_; }
  [[nodiscard]] const Tools& tools() const { return tools_; }
  /// The index of the first message after any leading system message.
  [[nodiscard]] std::size_t first_turn() const { return first_turn_; }

 private:
  void warn_of_unused_keys(const Message& message);

  const ChatStyle& style_;
  TurnMarkup turn_markup_;
  const Conversation& messages_;
  const Tools& tools_;
  std::size_t first_turn_;
  std::size_t answer_begin_ = 0;
  ChatText chat_;
};

// `write_chat` for each family of formats.
[[nodiscard]] ChatText write_qwen_chat(const ChatStyle& style, const Conversation& conversation,
                                       const Tools& tools, bool add_prompt);
[[nodiscard]] ChatText write_llama31_chat(const ChatStyle& style, const Conversation& conversation,
                                          const Tools& tools, bool add_prompt);
[[nodiscard]] ChatText write_inst_chat(const ChatStyle& style, const Conversation& conversation,
                                       const Tools& tools, bool add_prompt);

}  // namespace troupe::train
