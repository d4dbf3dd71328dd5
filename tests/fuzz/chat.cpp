#include <troupe/runtime/error.hpp>

#include "chat/cells.hpp"
#include "targets.hpp"

#include <algorithm>

namespace troupe::fuzz {
namespace {

void encode_in(train::ChatFormat format, const train::Conversation& conversation) {
  static const train::Tokenizer bytes{train::Tokenizer::bytes_json(), "bytes"};
  const train::ChatEncoder encoder{bytes, {.format = format, .end = "\x04", .system_prompt = "Be brief."}};
  const train::EncodedChat encoded = encoder.encode(conversation);
  const auto last_answer =
      std::ranges::find_if(conversation.rbegin(), conversation.rend(), &train::Message::is_answer);
  insist(encoded.in_answer.size() == encoded.tokens.size() &&
             encoded.in_answer.back() == last_answer->has_loss &&
             encoded.tokens.back() == encoder.end_token(),
         "an example ends with the end of an answer");
  const std::vector<std::int32_t> whole = encoder.encode_prompt(conversation);
  insist(std::ranges::mismatch(encoded.tokens, whole).in1 == encoded.tokens.end(),
         "an example has the tokens of its whole text");
}

}  // namespace

/// A row's "messages"; or its "prompt", a zero byte, and its "completion".
void chat(std::string_view input) {
  using enum train::ChatFormat;
  const std::string first{take_piece(input)};
  train::Conversation conversation = input.empty() ? train::conversation_in(first) : train::prompt_in(first);
  if (!input.empty())
    conversation.push_back(train::answer_in(std::string{input}, "completion", conversation));

  for (const auto format : {ChatMl, Llama3, Plain, Qwen25, Qwen3}) encode_in(format, conversation);
  for (const auto format : {Llama2, Llama31, Mistral, MistralV03, MistralNemo}) {
    try {
      encode_in(format, conversation);
    } catch (const InvalidData&) {
      continue;  // These formats have rules of their own, such as the order of roles.
    }
  }
}

}  // namespace troupe::fuzz
