#include <troupe/datasets/text.hpp>
#include <troupe/train/tokenizer.hpp>

#include "files/json.hpp"
#include "tokenizer/merges.hpp"
#include "tokenizer/pipeline.hpp"

#include <algorithm>
#include <array>
#include <unordered_map>

namespace troupe::train {
namespace {

constexpr std::string_view replacement_character = "\uFFFD";

/// How a tokenizer.json writes each byte: as itself if it is visible, else as a character from U+0100 on.
std::array<std::string, 256> byte_spellings() {
  std::array<std::string, 256> spellings;
  char32_t spare = 0x100;
  for (char32_t byte = 0; byte < spellings.size(); ++byte) {
    const bool visible = (byte > ' ' && byte <= '~') || (byte > 0xA0 && byte != 0xAD);
    datasets::append_utf8(spellings.at(byte), visible ? byte : spare++);
  }
  return spellings;
}

void refuse_other_tokenizers(const JsonField& file) {
  const JsonField model = file["model"];
  model.only_supports("type", "BPE");
  model.only_supports("dropout", 0);
  model.only_supports("continuing_subword_prefix", "");
  model.only_supports("end_of_word_suffix", "");
  file.only_supports("normalizer", nullptr);
}

}  // namespace

struct Tokenizer::Tables {
  std::string name;
  std::array<std::int32_t, 256> byte_tokens{};  ///< Negative where there is none.
  std::unordered_map<std::int32_t, std::string> token_bytes;
  WordSplitter splitter;
  Merges merges;
  /// With ignore_merges, a word that is in the vocabulary is its token, wherever the merges would lead.
  std::unordered_map<std::string, std::int32_t> whole_words;
  std::vector<std::int32_t> start_tokens;
  /// Matched whole wherever they occur, such as <|endoftext|>. By first byte, longest first.
  std::array<std::vector<std::pair<std::string, std::int32_t>>, 256> added;

  void read_model(const JsonField& model);
  void read_added_tokens(const JsonField& list, const JsonField& vocabulary);
  void encode_plain(std::string_view text, std::vector<std::int32_t>& tokens) const;
};

void Tokenizer::Tables::read_model(const JsonField& model) {
  std::unordered_map<std::string, char> bytes;
  for (const std::string& spelling : byte_spellings())
    bytes.emplace(spelling, static_cast<char>(bytes.size()));

  std::unordered_map<std::string, std::int32_t> ids;
  byte_tokens.fill(-1);
  const bool ignore_merges = model.has("ignore_merges") && model["ignore_merges"].flag();
  for (const auto& [spelling, field] : model["vocab"].members()) {
    const std::int32_t id = ids[spelling] = read_token_id(field);
    if (token_bytes.contains(id)) field.refuse("an id that no other token has");
    std::string& content = token_bytes[id];
    for (std::size_t at = 0; at < spelling.size();) {
      const std::string character =
          spelling.substr(at, datasets::utf8_length(std::string_view{spelling}.substr(at)));
      content += bytes.contains(character) ? std::string(1, bytes[character]) : character;
      at += character.size();
    }
    if (ignore_merges) whole_words.emplace(content, id);
    if (bytes.contains(spelling)) byte_tokens.at(static_cast<unsigned char>(bytes[spelling])) = id;
  }

  // A merge is "left right" in older files, and ["left", "right"] in newer ones.
  for (const JsonField& merge : model["merges"].items()) {
    std::string left;
    std::string right;
    if (merge.json().is_string()) {
      if (merge.text().find(' ') == std::string::npos) merge.refuse("two tokens with a space between them");
      left = merge.text().substr(0, merge.text().find(' '));
      right = merge.text().substr(merge.text().find(' ') + 1);
    } else if (const std::vector<JsonField> pair = merge.items(); pair.size() == 2) {
      left = pair[0].text();
      right = pair[1].text();
    }
    if (!ids.contains(left) || !ids.contains(right) || !ids.contains(left + right)) {
      merge.refuse("two tokens of the vocabulary that join into a third");
    }
    merges.add(ids[left], ids[right], ids[left + right]);
  }
}

void Tokenizer::Tables::read_added_tokens(const JsonField& list, const JsonField& vocabulary) {
  std::unordered_map<std::string, std::int32_t> ids;
  for (const JsonField& token : list.items()) {
    for (const char* option : {"single_word", "lstrip", "rstrip"}) token.only_supports(option, false);
    const std::string content = token["content"].text();
    if (content.empty()) token["content"].refuse("some text");
    // The tokenizers library would give another id than the file's in each of these cases.
    const std::int32_t id = read_token_id(token["id"]);
    const bool listed = vocabulary.has(content);
    const std::int32_t first_id =
        ids.emplace(content, listed ? read_token_id(vocabulary[content]) : id).first->second;
    if (id != first_id) token["id"].refuse(std::to_string(first_id) + ", which this token already has");
    if (!listed && token_bytes.contains(id) && token_bytes[id] != content)
      token["id"].refuse("an id that no other token has");
    token_bytes[id] = content;
    added.at(static_cast<unsigned char>(content[0])).emplace_back(content, id);
  }
  // In descending order, a token comes before those that it begins with.
  for (auto& tokens : added) std::ranges::sort(tokens, std::greater{});
}

void Tokenizer::Tables::encode_plain(std::string_view text, std::vector<std::int32_t>& tokens) const {
  const auto append_bytes = [&](std::string_view bytes, std::vector<std::int32_t>& target) {
    for (const unsigned char byte : bytes) {
      if (byte_tokens.at(byte) < 0)
        throw InvalidData{name + " has no token for the byte " + std::to_string(byte)};
      target.push_back(byte_tokens.at(byte));
    }
  };
  if (merges.empty() && whole_words.empty()) {
    append_bytes(text, tokens);
    return;
  }
  std::unordered_map<std::string_view, std::vector<std::int32_t>> seen;
  splitter.for_each_word(text, [&](std::string_view word) {
    std::vector<std::int32_t>& encoded = seen[word];
    if (encoded.empty() && !whole_words.empty()) {
      if (const auto whole = whole_words.find(std::string{word}); whole != whole_words.end())
        encoded = {whole->second};
    }
    if (encoded.empty()) {
      append_bytes(word, encoded);
      merges.apply(encoded);
    }
    tokens.insert(tokens.end(), encoded.begin(), encoded.end());
  });
}

Tokenizer::Tokenizer(std::string_view json, const std::string& name) {
  const Json root = JsonField::parse(json, name);
  const JsonField file{root, name};
  refuse_other_tokenizers(file);
  auto tables = std::make_shared<Tables>();
  tables->name = name;
  tables->splitter = read_pre_tokenizer(file["pre_tokenizer"]);
  if (file.has("post_processor")) tables->start_tokens = read_post_processor(file["post_processor"]);
  tables->read_model(file["model"]);
  if (file.has("added_tokens")) tables->read_added_tokens(file["added_tokens"], file["model"]["vocab"]);
  tables_ = std::move(tables);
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

std::vector<std::int32_t> Tokenizer::encode(std::string_view text) const {
  std::vector<std::int32_t> tokens;
  std::size_t plain_from = 0;
  for (std::size_t at = 0; at < text.size();) {
    const std::string_view rest = text.substr(at);
    const auto& candidates = tables_->added.at(static_cast<unsigned char>(rest[0]));
    const auto match =
        std::ranges::find_if(candidates, [&](const auto& token) { return rest.starts_with(token.first); });
    if (match != candidates.end()) {
      tables_->encode_plain(text.substr(plain_from, at - plain_from), tokens);
      tokens.push_back(match->second);
      plain_from = at += match->first.size();
    } else if (const std::size_t length = datasets::utf8_length(rest)) {
      at += length;
    } else {
      throw InvalidData{"the text to tokenize is not UTF-8 at byte " + std::to_string(at)};
    }
  }
  tables_->encode_plain(text.substr(plain_from), tokens);
  return tokens;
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
  if (text.empty()) return std::nullopt;
  for (const auto& [content, id] : tables_->added.at(static_cast<unsigned char>(text[0]))) {
    if (content == text) return id;
  }
  return std::nullopt;
}

std::string Tokenizer::decode(std::span<const std::int32_t> tokens) const {
  std::string bytes;
  for (const std::int32_t token : tokens) {
    const auto found = tables_->token_bytes.find(token);
    bytes += found == tables_->token_bytes.end() ? replacement_character : found->second;
  }
  std::string text;
  for (std::string_view rest = bytes; !rest.empty();) {
    const std::size_t length = datasets::utf8_length(rest);
    text += length == 0 ? replacement_character : rest.substr(0, length);
    rest.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return text;
}

}  // namespace troupe::train
