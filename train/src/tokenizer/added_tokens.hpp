#pragma once

#include <troupe/train/tokenizer.hpp>

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::train {

/// A token that is matched whole wherever it occurs, such as <|endoftext|>.
struct AddedToken {
  std::string pattern;
  std::int32_t id = 0;
  bool special = true;
  bool lstrip = false;  ///< It takes the white space before it too.
  bool rstrip = false;  ///< And that after it.
};

/// Finds added tokens in text: the leftmost first, and the longest of those that begin at one place.
class AddedTokens {
 public:
  AddedTokens() = default;
  /// No pattern may be empty.
  explicit AddedTokens(std::vector<AddedToken> tokens);

  /// Visits the added tokens of `text`, and the ranges between them that are not empty, in order. `literal`
  /// and `also_special` are as in EncodeOptions.
  void split(std::string_view text, std::span<const TextRange> literal,
             std::span<const std::int32_t> also_special, const std::function<void(TextRange)>& visit_text,
             const std::function<void(std::int32_t)>& visit_token) const;

  /// Whether any of them would be ordinary text in a literal range.
  [[nodiscard]] bool any_special(std::span<const std::int32_t> also_special) const;

 private:
  std::array<std::vector<AddedToken>, 256> by_first_byte_;  ///< Each list has the longest first.
};

}  // namespace troupe::train
