#pragma once

#include "files/json.hpp"

#include <cstdint>
#include <string>
#include <vector>

namespace troupe::train {

/// The `decoder` of a SentencePiece tokenizer.json, which turns the spellings of tokens back into text.
class Detokenizer {
 public:
  /// For a file without a decoder. The tokenizers library then puts a space between tokens.
  Detokenizer() = default;
  /// Reads Replace, ByteFallback, Fuse, Strip and Metaspace stages, and refuses any other by name.
  explicit Detokenizer(const JsonField& field);

  /// Tokens that continue a text keep their leading space.
  [[nodiscard]] std::string apply(std::vector<std::string> tokens, bool continues) const;

 private:
  enum class Kind : std::uint8_t { Replace, ByteFallback, Fuse, Strip, Metaspace };
  struct Stage {
    Kind kind;
    std::string pattern;  ///< What is replaced or stripped.
    std::string content;  ///< What replaces it. Metaspace uses this in the first token alone.
    std::size_t most_stripped = 0;
  };

  std::vector<Stage> stages_;
};

}  // namespace troupe::train
