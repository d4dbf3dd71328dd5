#pragma once

#include "files/json.hpp"

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::train {

/// The `normalizer` of a tokenizer.json, which rewrites text before it is split into words.
class Normalizer {
 public:
  /// One that changes nothing.
  Normalizer() = default;
  /// Reads NFC, Prepend and Replace stages, and refuses any other by name.
  explicit Normalizer(const JsonField& field);

  /// Nothing is prepended to a text that `continues` another.
  [[nodiscard]] std::string apply(std::string_view text, bool continues) const;

 private:
  enum class Kind : std::uint8_t { Nfc, Prepend, Replace };
  struct Stage {
    Kind kind;
    std::string pattern;
    std::string content;
  };

  std::vector<Stage> stages_;
};

}  // namespace troupe::train
