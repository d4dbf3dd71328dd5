#pragma once

#include <troupe/train/tokenizer.hpp>

#include <optional>
#include <string>

namespace troupe::train {

/// For tasks: parsing a tokenizer takes longer than using it on a block, and a worker runs one task at a
/// time.
[[nodiscard]] inline Tokenizer cached_tokenizer(const std::string& json, const std::string& name) {
  static std::string parsed_json;
  static std::optional<Tokenizer> tokenizer;
  if (!tokenizer || json != parsed_json) {
    tokenizer = Tokenizer{json, name};
    parsed_json = json;
  }
  return *tokenizer;
}

}  // namespace troupe::train
