#include <troupe/train/tokenizer.hpp>

#include "targets.hpp"

namespace troupe::fuzz {

/// A tokenizer.json, a zero byte, and a text.
void tokenizer(std::string_view input) {
  const train::Tokenizer tokenizer{take_piece(input), "tokenizer.json"};
  insist(tokenizer.decode(tokenizer.encode(input)) == input, "a text survives being encoded and decoded");
  insist(tokenizer.encode_prompt(input).size() >= tokenizer.start_tokens().size(), "a prompt has its start");
}

}  // namespace troupe::fuzz
