#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::train {

/// Bytes [begin, end) of a text.
struct TextRange {
  std::size_t begin = 0;
  std::size_t end = 0;
};

struct EncodeOptions {
  /// A special token that is spelled within one of these ranges is encoded as ordinary text. The ranges are
  /// in order, do not overlap, and hold whole characters.
  std::vector<TextRange> literal;
  /// Added tokens that count as special in `literal`, although the tokenizer.json does not mark them so.
  std::vector<std::int32_t> also_special;
  /// The text continues an earlier one, so a SentencePiece tokenizer puts no space before it.
  bool continues = false;
};

/// Byte-pair encoding, with the ids that Hugging Face's tokenizers library gives. It is either byte-level,
/// as in GPT-2, Llama 3 and Qwen, or SentencePiece's kind, as in Llama 2 and Mistral 7B. Cheap to copy, and
/// callable from any thread.
class Tokenizer {
 public:
  /// From the text of a Hugging Face tokenizer.json, which messages call `name`.
  /// Throws Unsupported, naming the setting, for any other kind of tokenizer.
  Tokenizer(std::string_view json, const std::string& name);

  /// The tokenizer.json of the tokenizer whose ids are the bytes themselves.
  [[nodiscard]] static std::string bytes_json();

  /// Adds no token of its own. Throws InvalidData if the text is not UTF-8. A character that has no token
  /// becomes the unknown token. If the tokenizer has none, it is dropped; `drop_warning` tells when.
  [[nodiscard]] std::vector<std::int32_t> encode(std::string_view text) const;
  [[nodiscard]] std::vector<std::int32_t> encode(std::string_view text, const EncodeOptions& options) const;

  /// Whether there is any text of which `encode` drops a part.
  [[nodiscard]] bool may_drop() const;
  /// A sentence for the user, if `encode` drops a part of this text. It takes far less time than encoding.
  [[nodiscard]] std::optional<std::string> drop_warning(std::string_view text) const;

  /// What the tokenizer.json puts before a text, such as Llama 3's <|begin_of_text|>. GPT-2's has none.
  [[nodiscard]] const std::vector<std::int32_t>& start_tokens() const;
  /// As `encode`, after the start tokens unless the text begins with them.
  [[nodiscard]] std::vector<std::int32_t> encode_prompt(std::string_view text) const;

  /// The id of a token that is matched whole wherever it occurs, such as <|im_end|>, if `text` is one.
  [[nodiscard]] std::optional<std::int32_t> added_token(std::string_view text) const;

  /// Always UTF-8: U+FFFD stands for an unknown id, and for bytes that complete no character. A
  /// SentencePiece tokenizer removes the space that `encode` puts before a text.
  [[nodiscard]] std::string decode(std::span<const std::int32_t> tokens) const;
  /// As `decode`, for tokens that follow others, such as a prompt. A leading space is kept.
  [[nodiscard]] std::string decode_continuation(std::span<const std::int32_t> tokens) const;

 private:
  struct Tables;
  std::shared_ptr<const Tables> tables_;
};

}  // namespace troupe::train
