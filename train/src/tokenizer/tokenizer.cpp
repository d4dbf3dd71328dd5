#include <troupe/train/tokenizer.hpp>

#include "files/json.hpp"
#include "tokenizer/added_tokens.hpp"
#include "tokenizer/bpe_model.hpp"
#include "tokenizer/detokenizer.hpp"
#include "tokenizer/normalizer.hpp"
#include "tokenizer/pipeline.hpp"
#include "tokenizer/unicode.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <unordered_map>

namespace troupe::train {
namespace {

constexpr const char* sentencepiece_mark = "\u2581";

void refuse_other_models(const JsonField& model) {
  model.only_supports("type", "BPE");
  model.only_supports("dropout", 0);
  model.only_supports("continuing_subword_prefix", "");
  model.only_supports("end_of_word_suffix", "");
}

/// Cuts `text` before each `mark`. With `whole_runs`, it cuts only before the first of a run of marks.
void for_each_marked_word(std::string_view text, std::string_view mark, bool whole_runs,
                          const WordSplitter::Visitor& visit) {
  while (!text.empty()) {
    std::size_t from = 0;
    while (whole_runs && text.substr(from).starts_with(mark)) from += mark.size();
    const std::string_view word = text.substr(0, text.find(mark, std::max<std::size_t>(from, 1)));
    visit(word);
    text.remove_prefix(word.size());
  }
}

/// Normalized text, and where its literal ranges now are.
struct NormalizedText {
  std::string text;
  std::vector<TextRange> literal;
};

/// Normalizes the literal ranges of `piece` and the text between them one by one, to keep track of them.
NormalizedText normalize_by_ranges(const Normalizer& normalizer, std::string_view text, TextRange piece,
                                   std::span<const TextRange> literal, bool continues) {
  NormalizedText result;
  std::size_t done = piece.begin;
  const auto advance_to = [&](std::size_t offset) {
    const std::size_t end = std::clamp(offset, done, piece.end);
    result.text += normalizer.apply(text.substr(done, end - done), continues || done != piece.begin);
    done = end;
    return result.text.size();
  };
  for (auto range = std::ranges::upper_bound(literal, piece.begin, {}, &TextRange::end);
       range != literal.end() && range->begin < piece.end; ++range) {
    const std::size_t begin = advance_to(range->begin);
    result.literal.push_back({begin, advance_to(range->end)});
  }
  advance_to(piece.end);
  return result;
}

}  // namespace

struct Tokenizer::Tables {
  Tables(const JsonField& file, std::string file_name);

  /// Visits the added tokens of a text, and what lies between them in the form that the model takes.
  void split(std::string_view text, const EncodeOptions& options, const WordSplitter::Visitor& visit_text,
             const std::function<void(std::int32_t)>& visit_token) const;
  void encode_words(std::string_view text, std::vector<std::int32_t>& tokens) const;
  [[nodiscard]] std::string decode(std::span<const std::int32_t> tokens, bool continues) const;

  std::string name;
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  std::vector<std::int32_t> start_tokens;
  BpeModel model;
  Detokenizer detokenizer;
  /// SentencePiece encodes a text as one long word. Its words are still encoded apart, and so only once
  /// each, if this says that the tokens are the same.
  bool words_are_independent = false;

  AddedTokens raw_added;         ///< Found before the text is normalized.
  AddedTokens normalized_added;  ///< Found after.
  std::map<std::string, std::int32_t, std::less<>> added_ids;
  std::unordered_map<std::int32_t, std::string> added_contents;

 private:
  void read_added_tokens(const JsonField& list, const JsonField& vocabulary);
  [[nodiscard]] std::string with_marks(std::string_view text, bool is_first, bool continues) const;
  [[nodiscard]] std::string mark() const {
    return pre_tokenizer.metaspace ? pre_tokenizer.metaspace->mark : sentencepiece_mark;
  }
};

Tokenizer::Tables::Tables(const JsonField& file, std::string file_name)
    : name{std::move(file_name)},
      normalizer{file.has("normalizer") ? Normalizer{file["normalizer"]} : Normalizer{}},
      pre_tokenizer{file.has("pre_tokenizer") ? read_pre_tokenizer(file["pre_tokenizer"]) : PreTokenizer{}},
      start_tokens{file.has("post_processor") ? read_post_processor(file["post_processor"])
                                              : std::vector<std::int32_t>{}},
      model{file["model"], pre_tokenizer.byte_level},
      words_are_independent{model.never_merges_into(mark())} {
  if (!pre_tokenizer.byte_level && file.has("decoder")) detokenizer = Detokenizer{file["decoder"]};
  if (file.has("added_tokens")) read_added_tokens(file["added_tokens"], file["model"]["vocab"]);
}

void Tokenizer::Tables::read_added_tokens(const JsonField& list, const JsonField& vocabulary) {
  std::vector<AddedToken> raw;
  std::vector<AddedToken> normalized;
  for (const JsonField& token : list.items()) {
    token.only_supports("single_word", false);
    const std::string& content = token["content"].text();
    const bool is_normalized = token.flag_or("normalized", false);
    const std::string pattern = is_normalized ? normalizer.apply(content, false) : content;
    if (pattern.empty()) token["content"].refuse("some text");
    // The tokenizers library would give another id than the file's in each of these cases.
    const std::int32_t id = read_token_id(token["id"]);
    const bool listed = vocabulary.has(content);
    const std::int32_t first_id =
        added_ids.emplace(content, listed ? read_token_id(vocabulary[content]) : id).first->second;
    if (id != first_id) token["id"].refuse(std::to_string(first_id) + ", which this token already has");
    const bool model_has_id = !listed && model.contents().contains(id) && model.contents().at(id) != content;
    if (model_has_id || added_contents.emplace(id, pattern).first->second != pattern)
      token["id"].refuse("an id that no other token has");
    std::vector<AddedToken>& group = is_normalized ? normalized : raw;
    group.push_back({pattern, id, token.flag_or("special", true), token.flag_or("lstrip", false),
                     token.flag_or("rstrip", false)});
  }
  raw_added = AddedTokens{std::move(raw)};
  normalized_added = AddedTokens{std::move(normalized)};
}

std::string Tokenizer::Tables::with_marks(std::string_view text, bool is_first, bool continues) const {
  const Metaspace& metaspace = *pre_tokenizer.metaspace;
  std::string marked = with_replaced(text, " ", metaspace.mark);
  const bool prepends = is_first ? metaspace.prepend != PrependScheme::Never && !continues
                                 : metaspace.prepend == PrependScheme::Always;
  if (prepends && !marked.starts_with(metaspace.mark)) marked.insert(0, metaspace.mark);
  return marked;
}

void Tokenizer::Tables::split(std::string_view text, const EncodeOptions& options,
                              const WordSplitter::Visitor& visit_text,
                              const std::function<void(std::int32_t)>& visit_token) const {
  if (const std::size_t at = find_invalid_utf8(text); at != std::string_view::npos)
    throw InvalidData{"the text to tokenize is not UTF-8 at byte " + std::to_string(at)};
  const bool tracks_ranges = !options.literal.empty() && normalized_added.any_special(options.also_special);
  const std::span<const TextRange> tracked{options.literal.data(),
                                           tracks_ranges ? options.literal.size() : 0};
  const auto normalize = [&](TextRange piece) {
    const NormalizedText normal =
        normalize_by_ranges(normalizer, text, piece, tracked, options.continues && piece.begin == 0);
    const auto pre_tokenize = [&](TextRange part) {
      const std::string_view plain = std::string_view{normal.text}.substr(part.begin, part.end - part.begin);
      if (pre_tokenizer.metaspace) {
        visit_text(with_marks(plain, piece.begin == 0 && part.begin == 0, options.continues));
      } else {
        visit_text(plain);
      }
    };
    normalized_added.split(normal.text, normal.literal, options.also_special, pre_tokenize, visit_token);
  };
  raw_added.split(text, options.literal, options.also_special, normalize, visit_token);
}

void Tokenizer::Tables::encode_words(std::string_view text, std::vector<std::int32_t>& tokens) const {
  std::unordered_map<std::string_view, std::vector<std::int32_t>> seen;
  const auto encode_word = [&](std::string_view word) {
    const auto [entry, is_new] = seen.try_emplace(word);
    if (is_new) entry->second = model.encode(word);
    tokens.insert(tokens.end(), entry->second.begin(), entry->second.end());
  };
  const bool splits_at_marks = pre_tokenizer.metaspace && pre_tokenizer.metaspace->split;
  if (splits_at_marks || words_are_independent) {
    for_each_marked_word(text, mark(), !splits_at_marks, encode_word);
  } else if (model.joins_tokens()) {
    pre_tokenizer.splitter.for_each_word(text, encode_word);
  } else {
    encode_word(text);
  }
}

std::string Tokenizer::Tables::decode(std::span<const std::int32_t> tokens, bool continues) const {
  std::vector<std::string> contents;
  contents.reserve(tokens.size());
  for (const std::int32_t token : tokens) {
    const auto& table = added_contents.contains(token) ? added_contents : model.contents();
    const auto found = table.find(token);
    contents.push_back(found == table.end() ? "\uFFFD" : found->second);
  }
  if (!pre_tokenizer.byte_level) return detokenizer.apply(std::move(contents), continues);
  return to_valid_utf8(fmt::format("{}", fmt::join(contents, "")));
}

Tokenizer::Tokenizer(std::string_view json, const std::string& name) {
  const Json root = JsonField::parse(json, name);
  const JsonField file{root, name};
  refuse_other_models(file["model"]);
  tables_ = std::make_shared<const Tables>(file, name);
}

std::string Tokenizer::bytes_json() {
  Json vocabulary = Json::object();
  for (const std::string& spelling : byte_spellings()) vocabulary.emplace(spelling, vocabulary.size());
  const Json byte_level{
      {"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", true}, {"use_regex", true}};
  const Json file{{"version", "1.0"},
                  {"added_tokens", Json::array()},
                  {"pre_tokenizer", byte_level},
                  {"decoder", byte_level},
                  {"model", {{"type", "BPE"}, {"vocab", vocabulary}, {"merges", Json::array()}}}};
  return file.dump() + "\n";
}

std::vector<std::int32_t> Tokenizer::encode(std::string_view text) const { return encode(text, {}); }

std::vector<std::int32_t> Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  std::vector<std::int32_t> tokens;
  tables_->split(
      text, options, [&](std::string_view plain) { tables_->encode_words(plain, tokens); },
      [&](std::int32_t token) { tokens.push_back(token); });
  return tokens;
}

bool Tokenizer::may_drop() const { return tables_->model.may_drop(); }

std::optional<std::string> Tokenizer::drop_warning(std::string_view text) const {
  if (!may_drop()) return std::nullopt;
  std::string dropped;
  const auto look_in = [&](std::string_view plain) {
    if (dropped.empty()) dropped = tables_->model.first_dropped(plain);
  };
  tables_->split(text, {}, look_in, [](std::int32_t /*token*/) {});
  if (dropped.empty()) return std::nullopt;
  const std::string shown = dropped.size() == 1
                                ? fmt::format("the byte 0x{:02X}", static_cast<unsigned char>(dropped[0]))
                                : "the character " + dropped;
  return fmt::format(
      "{} has no token for {}; whatever has no token is dropped, as the tokenizers library does",
      tables_->name, shown);
}

const std::vector<std::int32_t>& Tokenizer::start_tokens() const { return tables_->start_tokens; }

std::vector<std::int32_t> Tokenizer::encode_prompt(std::string_view text) const {
  const std::vector<std::int32_t>& start = tables_->start_tokens;
  std::vector<std::int32_t> tokens = encode(text);
  if (std::ranges::mismatch(start, tokens).in1 != start.end())
    tokens.insert(tokens.begin(), start.begin(), start.end());
  return tokens;
}

std::optional<std::int32_t> Tokenizer::added_token(std::string_view text) const {
  const auto found = tables_->added_ids.find(text);
  return found == tables_->added_ids.end() ? std::nullopt : std::optional{found->second};
}

std::string Tokenizer::decode(std::span<const std::int32_t> tokens) const {
  return tables_->decode(tokens, false);
}

std::string Tokenizer::decode_continuation(std::span<const std::int32_t> tokens) const {
  return tables_->decode(tokens, true);
}

}  // namespace troupe::train
