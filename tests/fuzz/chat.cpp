// Instrument: train/src/chat/*.cpp train/src/tokenizer/*.cpp train/src/files/json.cpp

#include <troupe/runtime/error.hpp>

#include "chat/message_parser.hpp"
#include "targets.hpp"

#include <algorithm>

namespace troupe::fuzz {
namespace {

void encode_in(train::ChatFormat format, const train::Conversation& conversation, const train::Tools& tools) {
  static const train::Tokenizer bytes{train::Tokenizer::bytes_json(), "bytes"};
  const train::ChatEncoder encoder{bytes, {.format = format, .end = "\x04", .system_prompt = "Be brief."}};
  const train::EncodedChat encoded = encoder.encode(conversation, tools);
  const auto last_answer =
      std::ranges::find_if(conversation.rbegin(), conversation.rend(), &train::Message::is_answer);
  insist(encoded.in_answer.size() == encoded.tokens.size() &&
             encoded.in_answer.back() == last_answer->has_loss &&
             encoded.tokens.back() == encoder.end_token(),
         "an example ends with the end of an answer");
  const std::vector<std::int32_t> whole = encoder.encode_prompt(conversation, tools);
  insist(std::ranges::mismatch(encoded.tokens, whole).in1 == encoded.tokens.end(),
         "an example has the tokens of its whole text");
}

}  // namespace

/// A row's "messages" or "prompt", its "completion", "tools", "history" and "input_ids", each up to a zero
/// byte. All but the first may be empty.
void chat(std::string_view input) {
  using enum train::ChatFormat;
  const std::string first{take_piece(input)};
  const std::string completion{take_piece(input)};
  train::Conversation conversation =
      completion.empty() ? train::parse_conversation(first) : train::parse_prompt(first);
  if (!completion.empty())
    conversation.push_back(train::parse_answer(completion, "completion", conversation));
  const train::Tools tools = train::parse_tools(std::string{take_piece(input)});
  const train::Conversation history = train::parse_history(std::string{take_piece(input)});
  conversation.insert(conversation.begin(), history.begin(), history.end());
  std::ignore = train::parse_integers(std::string{input}, "input_ids");

  for (const auto format : {ChatMl, Llama3, Plain, Qwen25, Qwen3}) encode_in(format, conversation, tools);
  for (const auto format : {Llama2, Llama31, Mistral, MistralV03, MistralNemo}) {
    try {
      encode_in(format, conversation, tools);
    } catch (const InvalidData&) {
      continue;  // These formats have rules of their own, such as the order of roles.
    }
  }
}

}  // namespace troupe::fuzz
