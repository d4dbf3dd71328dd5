#include "chat/cells.hpp"
#include "targets.hpp"

#include <algorithm>

namespace troupe::fuzz {

/// A row's "messages"; or its "prompt", a zero byte, and its "completion".
void chat(std::string_view input) {
  const std::string first{take_piece(input)};
  train::Conversation conversation = input.empty() ? train::conversation_in(first) : train::prompt_in(first);
  if (!input.empty())
    conversation.push_back(train::answer_in(std::string{input}, "completion", conversation));

  static const train::Tokenizer bytes{train::Tokenizer::bytes_json(), "bytes"};
  for (const auto format : {train::ChatFormat::ChatMl, train::ChatFormat::Llama3, train::ChatFormat::Plain}) {
    const train::ChatEncoder encoder{bytes, {.format = format, .end = "\x04", .system_prompt = "Be brief."}};
    const train::EncodedChat encoded = encoder.encode(conversation);
    insist(encoded.in_answer.size() == encoded.tokens.size() && encoded.in_answer.back() &&
               encoded.tokens.back() == encoder.end_token(),
           "an example ends with the end of an answer");
    const std::vector<std::int32_t> whole = encoder.encode_prompt(conversation);
    insist(std::ranges::mismatch(encoded.tokens, whole).in1 == encoded.tokens.end(),
           "an example has the tokens of its whole text");
  }
}

}  // namespace troupe::fuzz
