#pragma once

#include "files/json.hpp"
#include "tokenizer/merges.hpp"

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace troupe::train {

/// How a byte-level tokenizer.json writes each byte: as itself if it is visible, else as a character from
/// U+0100 on.
[[nodiscard]] std::array<std::string, 256> byte_spellings();

/// The `model` of a tokenizer.json: its vocabulary and merges, which turn one word into tokens.
class BpeModel {
 public:
  /// A word starts as its bytes if the model is `byte_level`, and otherwise as its characters.
  BpeModel(const JsonField& model, bool byte_level);

  [[nodiscard]] std::vector<std::int32_t> encode(std::string_view word) const;

  /// What each token stands for: its bytes if the model is byte-level, and otherwise its spelling.
  [[nodiscard]] const std::unordered_map<std::int32_t, std::string>& contents() const { return contents_; }

  /// If not, where a text is cut into words makes no difference.
  [[nodiscard]] bool joins_tokens() const { return !merges_.empty() || ignore_merges_ || fuse_unknown_; }
  /// Whether a text gives the same tokens when it is cut before each run of the character `mark`.
  [[nodiscard]] bool never_merges_into(const std::string& mark) const;

  [[nodiscard]] bool may_drop() const { return !unknown_ && !has_every_byte_; }
  /// The first byte or character of `text` that `encode` leaves out. It is empty if there is none.
  [[nodiscard]] std::string_view first_dropped(std::string_view text) const;

 private:
  using Ids = std::unordered_map<std::string, std::int32_t>;

  void read_byte_level_vocabulary(const Ids& spellings);
  void read_character_vocabulary(const Ids& spellings, bool byte_fallback);
  /// The byte or character that `text` begins with.
  [[nodiscard]] std::string_view first_symbol(std::string_view text) const;
  [[nodiscard]] std::optional<std::int32_t> own_token(std::string_view symbol) const;
  [[nodiscard]] bool has_bytes_of(std::string_view symbol) const;

  bool byte_level_;
  bool ignore_merges_;  ///< A word that is in the vocabulary is its token, wherever the merges would lead.
  bool fuse_unknown_ = false;
  bool has_every_byte_ = false;
  std::optional<std::int32_t> unknown_;
  std::array<std::int32_t, 256> byte_tokens_{};  ///< Negative where there is none.
  std::unordered_map<std::int32_t, std::string> contents_;
  Ids ids_;  ///< By content. A byte-level model needs it only to ignore merges.
  Merges merges_;
};

}  // namespace troupe::train
