#include "chat/cells.hpp"
#include "chat/chat_model.hpp"

#include <catch2/catch.hpp>

namespace troupe::train {
namespace {

/// A model with the byte tokenizer, and these special tokens from id 256 on.
struct ChatModel {
  explicit ChatModel(const std::vector<std::string>& special = {}) {
    std::string added;
    int id = 256;
    for (const std::string& token : special) {
      added += (added.empty() ? "" : ",") +
               (R"({"id": )" + std::to_string(id++) + R"(, "content": ")" + token + "\"}");
    }
    std::string json = Tokenizer::bytes_json();
    files.set_tokenizer(json.insert(json.find('[') + 1, added));
  }

  ChatEncoder adopt(ChatFormat format, const std::optional<std::string>& system_prompt = {}) {
    const Tokenizer tokenizer{files.tokenizer(), "tokenizer.json"};
    return {tokenizer, adopt_chat_format(format, system_prompt, tokenizer, files)};
  }

  ModelFiles files =
      ModelFiles::describe({.layers = 1, .heads = 1, .width = 8, .context = 8, .vocabulary = 300});
};

/// The conversation's text, with braces around what has a loss.
std::string marked(const ChatEncoder& encoder, const Conversation& conversation) {
  const EncodedChat chat = encoder.encode(conversation);
  std::string text;
  bool open = false;
  for (std::size_t at = 0; at < chat.tokens.size(); ++at) {
    if (std::exchange(open, chat.in_answer[at]) != chat.in_answer[at]) text += open ? '{' : '}';
    text += encoder.tokenizer().decode(std::span{chat.tokens}.subspan(at, 1));
  }
  return text + (open ? "}" : "");
}

TEST_CASE("each format spells its turns, and only answers and their end tokens have a loss") {
  const Conversation talk{
      {"user", "a "}, {"assistant", "b"}, {"user", "c"}, {"assistant", "d"}, {"user", "e"}};
  CHECK(marked(ChatModel{special_tokens_of(ChatFormat::ChatMl)}.adopt(ChatFormat::ChatMl), talk) ==
        "<|im_start|>user\na <|im_end|>\n<|im_start|>assistant\n{b<|im_end|>}\n"
        "<|im_start|>user\nc<|im_end|>\n<|im_start|>assistant\n{d<|im_end|>}");
  CHECK(marked(ChatModel{special_tokens_of(ChatFormat::Llama3)}.adopt(ChatFormat::Llama3),
               {talk[0], talk[1]}) ==
        "<|begin_of_text|><|start_header_id|>user<|end_header_id|>\n\na<|eot_id|>"
        "<|start_header_id|>assistant<|end_header_id|>\n\n{b<|eot_id|>}");
  CHECK(marked(ChatModel{{"<|endoftext|>"}}.adopt(ChatFormat::Plain), talk) ==
        "User: a \nAssistant:{ b<|endoftext|>}\nUser: c\nAssistant:{ d<|endoftext|>}");

  const ChatEncoder bytes = ChatModel{}.adopt(ChatFormat::Plain, "s");
  CHECK(marked(bytes, {talk[2], talk[3]}) == "System: s\nUser: c\nAssistant:{ d\x04}");
  CHECK(bytes.tokenizer().decode(bytes.encode_prompt({{"system", "t"}, talk[2]})) ==
        "System: t\nUser: c\nAssistant:");
}

TEST_CASE("a model's own ChatML template is kept, and its system prompt is used") {
  ChatModel model{special_tokens_of(ChatFormat::ChatMl)};
  const std::string own =
      R"({"chat_template": "{{ '<|im_start|>system\n' + given + '<|im_end|>' if given else )"
      R"('<|im_start|>system\nBe kind.<|im_end|>\n' }}"})";
  model.files.texts["tokenizer_config.json"] = own;
  const Conversation talk{{"assistant", "b"}};
  CHECK(marked(model.adopt(ChatFormat::ChatMl), talk)
            .starts_with("<|im_start|>system\nBe kind.<|im_end|>\n<|im_start|>a"));
  CHECK(model.files.texts["tokenizer_config.json"] == own);
  CHECK(marked(model.adopt(ChatFormat::ChatMl, ""), talk).starts_with("<|im_start|>assistant"));
  CHECK_THAT(model.files.texts["tokenizer_config.json"], !Catch::Contains("Be kind."));
}

TEST_CASE("a tuned model stops at its format's end token, and at those that it had") {
  ChatModel model{special_tokens_of(ChatFormat::ChatMl)};
  for (const ChatFormat format : {ChatFormat::Plain, ChatFormat::ChatMl, ChatFormat::ChatMl})
    model.adopt(format);
  CHECK(ModelFiles::parse(model.files.texts, "model").end_tokens == std::vector<std::int32_t>{4, 257});
  CHECK_THROWS_WITH(model.adopt(ChatFormat::Llama3), Catch::Contains("needs the token <|begin_of_text|>"));
}

TEST_CASE("a cell is text, or a list of messages") {
  const std::string question = R"({"role": "user", "content": "q"})";
  const std::string answer = R"({"role": "assistant", "content": "a"})";
  const Conversation prompt{{"user", "q"}};
  CHECK(prompt_in("q") == prompt);
  CHECK(prompt_in("[" + question + "]") == prompt);
  CHECK(answer_in("[1, 2]", "chosen", prompt).content == "[1, 2]");
  CHECK(answer_in("[" + answer + "]", "chosen", prompt).content == "a");
  CHECK(answer_in("[" + question + "," + answer + "]", "chosen", prompt).content == "a");
  CHECK_THROWS_WITH(answer_in("[" + answer + "," + answer + "]", "chosen", prompt),
                    Catch::Contains("must be one message"));
}

}  // namespace
}  // namespace troupe::train
