#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::train {

/// Byte-level byte-pair encoding, as GPT-2, SmolLM2 and Llama 3 use it. Cheap to copy, and callable from any
/// thread.
class Tokenizer {
 public:
  /// From the text of a Hugging Face tokenizer.json, which messages call `name`.
  /// Throws Unsupported, naming the setting, for any other kind of tokenizer.
  Tokenizer(std::string_view json, const std::string& name);

  /// The tokenizer.json of the tokenizer whose ids are the bytes themselves.
  [[nodiscard]] static std::string bytes_json();

  /// Adds no token of its own. Throws InvalidData if the text is not UTF-8, or holds a byte that has no
  /// token.
  [[nodiscard]] std::vector<std::int32_t> encode(std::string_view text) const;

  /// What the tokenizer.json puts before a text, such as Llama 3's <|begin_of_text|>. GPT-2's has none.
  [[nodiscard]] const std::vector<std::int32_t>& start_tokens() const;
  /// As `encode`, after the start tokens unless the text begins with them.
  [[nodiscard]] std::vector<std::int32_t> encode_prompt(std::string_view text) const;

  /// The id of a token that is matched whole wherever it occurs, such as <|im_end|>, if `text` is one.
  [[nodiscard]] std::optional<std::int32_t> added_token(std::string_view text) const;

  /// Always UTF-8: U+FFFD stands for an unknown id, and for a byte that completes no character.
  [[nodiscard]] std::string decode(std::span<const std::int32_t> tokens) const;

 private:
  struct Tables;
  std::shared_ptr<const Tables> tables_;
};

}  // namespace troupe::train
