#pragma once

#include "chat/chat_model.hpp"
#include "files/json.hpp"

#include <string>
#include <utility>
#include <vector>

namespace troupe::train {

/// A model with the byte tokenizer, and these special tokens from id 256 on.
struct ChatModel {
  explicit ChatModel(const std::vector<std::string>& special = {}) {
    Json tokenizer = Json::parse(Tokenizer::bytes_json());
    Json& added = tokenizer["added_tokens"];
    for (const std::string& token : special)
      added.push_back({{"id", 256 + added.size()}, {"content", token}});
    files.set_tokenizer(tokenizer.dump());
  }

  ChatEncoder adopt(ChatFormat format, const std::optional<std::string>& system_prompt = {}) {
    const Tokenizer tokenizer{files.tokenizer(), "tokenizer.json"};
    return {tokenizer, adopt_chat_format(format, system_prompt, tokenizer, files)};
  }

  void set_template(const Json& chat_template) {
    const Json config{{"chat_template", chat_template}, {"bos_token", "<s>"}, {"eos_token", "</s>"}};
    files.texts["tokenizer_config.json"] = config.dump();
  }

  [[nodiscard]] Json saved_template() const {
    return Json::parse(files.texts.at("tokenizer_config.json"))["chat_template"];
  }

  ModelFiles files =
      ModelFiles::describe({.layers = 1, .heads = 1, .width = 8, .context = 512, .vocabulary = 300});
};

/// The text of some tokens, with « and » around those that have a loss.
inline std::string marked(const Tokenizer& tokenizer, const EncodedChat& chat) {
  std::string text;
  bool open = false;
  for (std::size_t at = 0; at < chat.tokens.size(); ++at) {
    if (std::exchange(open, chat.in_answer[at]) != chat.in_answer[at]) text += open ? "«" : "»";
    text += tokenizer.decode(std::span{chat.tokens}.subspan(at, 1));
  }
  return text + (open ? "»" : "");
}

inline std::string marked(const ChatEncoder& encoder, const Conversation& conversation,
                          const Tools& tools = {}) {
  return marked(encoder.tokenizer(), encoder.encode(conversation, tools));
}

inline constexpr const char* chatml_template =
    "{% for m in messages %}{{ '<|im_start|>' + m['role'] + '\\n' + m['content'] + '<|im_end|>\\n' }}{% "
    "endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}";

}  // namespace troupe::train
