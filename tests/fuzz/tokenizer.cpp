#include <troupe/train/tokenizer.hpp>

#include "targets.hpp"

#include <algorithm>

namespace troupe::fuzz {

/// A tokenizer.json, a zero byte, and a text.
void tokenizer(std::string_view input) {
  const std::size_t end = std::min(input.find('\0'), input.size());
  const train::Tokenizer tokenizer{input.substr(0, end), "tokenizer.json"};
  const std::string_view text = input.substr(std::min(end + 1, input.size()));
  insist(tokenizer.decode(tokenizer.encode(text)) == text, "a text survives being encoded and decoded");
  insist(tokenizer.encode_prompt(text).size() >= tokenizer.start_tokens().size(), "a prompt has its start");
}

}  // namespace troupe::fuzz
