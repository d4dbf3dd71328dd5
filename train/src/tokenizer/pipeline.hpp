#pragma once

// The stages of a tokenizer.json around its model. Each function refuses, by name, what Troupe lacks.

#include "files/json.hpp"
#include "tokenizer/word_splitter.hpp"

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace troupe::train {

/// Which stretches of text between added tokens get a space before them.
enum class PrependScheme : std::uint8_t { Always, First, Never };

/// SentencePiece's way to write spaces: as a visible mark that begins each word.
struct Metaspace {
  std::string mark;
  PrependScheme prepend = PrependScheme::Always;
  bool split = true;  ///< Whether each mark begins a word that is encoded on its own.
};

struct PreTokenizer {
  bool byte_level = false;
  std::optional<Metaspace> metaspace;
  WordSplitter splitter;
};

/// Metaspace alone, or else any Digits and Split stages and ByteLevel last.
[[nodiscard]] PreTokenizer read_pre_tokenizer(const JsonField& field);

/// The tokens that it puts before a text.
[[nodiscard]] std::vector<std::int32_t> read_post_processor(const JsonField& field);

/// A Sequence's stages, which are under the key `list`, or else the one stage that `field` is.
[[nodiscard]] std::vector<JsonField> stages_of(const JsonField& field, const std::string& list);
/// Throws Unsupported, naming the stage's type and the `supported` ones.
[[noreturn]] void refuse_stage(const JsonField& stage, std::string_view supported);

[[nodiscard]] Metaspace read_metaspace(const JsonField& stage);
/// What a Replace stage looks for.
[[nodiscard]] std::string read_replaced_text(const JsonField& stage);
[[nodiscard]] std::string read_character(const JsonField& field);
[[nodiscard]] std::int32_t read_token_id(const JsonField& field);

/// Bounds how much the stages of a Sequence can lengthen a text, since each multiplies the one before.
class ExpansionLimit {
 public:
  /// Returns the text that a stage inserts, or refuses it.
  [[nodiscard]] std::string admit(const JsonField& inserted);

 private:
  std::size_t factor_ = 1;
};

}  // namespace troupe::train
