#include "chat/chat.hpp"

#include <troupe/runtime/error.hpp>

#include "chat/chat_text.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace troupe::train {
namespace {

std::int32_t answer_end_token(const Tokenizer& tokenizer, const std::string& end) {
  if (const std::optional<std::int32_t> token = tokenizer.added_token(end)) return *token;
  const std::vector<std::int32_t> tokens = tokenizer.encode(end, {.continues = true});
  if (tokens.size() == 1 && tokenizer.decode_continuation(tokens) == end) return tokens[0];
  throw InvalidArgument{
      "the tokenizer has no token to end an answer with; name one of its special tokens as the eos_token in "
      "tokenizer_config.json"};
}

}  // namespace

ChatEncoder::ChatEncoder(Tokenizer tokenizer, ChatStyle style)
    : tokenizer_{std::move(tokenizer)},
      style_{std::move(style)},
      end_token_{answer_end_token(tokenizer_, style_.end)},
      format_tokens_{end_token_} {
  for (const std::string& text : special_tokens_of(style_.format)) {
    if (const std::optional<std::int32_t> token = tokenizer_.added_token(text))
      format_tokens_.push_back(*token);
  }
}

/// `part` begins with the text, or right after an answer.
std::vector<std::int32_t> ChatEncoder::encode_part(const ChatText& chat, TextRange part) const {
  // An added token can change how the text after it is encoded, so the last answer's end is encoded again.
  const bool repeats_end = part.begin != 0 && tokenizer_.added_token(style_.end).has_value();
  const std::size_t begin = part.begin - (repeats_end ? style_.end.size() : 0);
  EncodeOptions options{.also_special = format_tokens_, .continues = part.begin != 0 && !repeats_end};
  for (auto range = std::ranges::lower_bound(chat.literal, begin, {}, &TextRange::begin);
       range != chat.literal.end() && range->end <= part.end; ++range) {
    options.literal.push_back({range->begin - begin, range->end - begin});
  }
  std::vector<std::int32_t> tokens =
      tokenizer_.encode(std::string_view{chat.text}.substr(begin, part.end - begin), options);
  if (repeats_end) tokens.erase(tokens.begin());
  return tokens;
}

EncodedChat ChatEncoder::encode(const Conversation& conversation, const Tools& tools) const {
  const ChatText chat = write_chat(style_, conversation, tools, /*add_prompt=*/false);
  EncodedChat encoded{.warnings = chat.warnings, .drop_warning = tokenizer_.drop_warning(chat.text)};
  std::size_t done = 0;
  for (const ChatText::Answer& answer : chat.answers) {
    // White space at an answer's start may join the header's into one token, which is then the answer's.
    const std::vector<std::int32_t> prompt = encode_part(chat, {done, answer.range.begin});
    const std::vector<std::int32_t> both = encode_part(chat, {done, answer.range.end});
    if (tokenizer_.added_token(style_.end) && (both.empty() || both.back() != end_token_)) {
      throw InvalidData{fmt::format(
          R"(the tokenizer does not find {} at the end of an answer; set that token's "normalized" to false in )"
          "tokenizer.json",
          style_.end)};
    }
    const auto shared = static_cast<std::size_t>(std::ranges::mismatch(prompt, both).in1 - prompt.begin());
    encoded.in_answer.resize(encoded.tokens.size() + shared, false);
    encoded.tokens.insert(encoded.tokens.end(), both.begin(), both.end());
    encoded.in_answer.resize(encoded.tokens.size(), answer.has_loss);
    done = answer.range.end;
  }
  return encoded;
}

std::vector<std::int32_t> ChatEncoder::encode_prompt(const Conversation& conversation,
                                                     const Tools& tools) const {
  const ChatText chat = write_chat(style_, conversation, tools, /*add_prompt=*/true);
  return encode_part(chat, {0, chat.text.size()});
}

}  // namespace troupe::train
