#include "tokenizer/bpe_model.hpp"

#include <troupe/datasets/text.hpp>

#include "tokenizer/pipeline.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace troupe::train {
namespace {

/// A merge is "left right" in older files, and ["left", "right"] in newer ones.
std::pair<std::string, std::string> read_merge_pair(const JsonField& merge) {
  if (merge.json().is_string()) {
    const std::string& text = merge.text();
    const std::size_t space = text.find(' ');
    if (space == std::string::npos) merge.refuse("two tokens with a space between them");
    return {text.substr(0, space), text.substr(space + 1)};
  }
  const std::vector<JsonField> pair = merge.items();
  if (pair.size() != 2) merge.refuse("a list of two tokens");
  return {pair[0].text(), pair[1].text()};
}

Merges read_merges(const JsonField& list, const std::unordered_map<std::string, std::int32_t>& ids) {
  Merges merges;
  for (const JsonField& merge : list.items()) {
    const auto [left, right] = read_merge_pair(merge);
    if (!ids.contains(left) || !ids.contains(right) || !ids.contains(left + right)) {
      merge.refuse("two tokens of the vocabulary that join into a third");
    }
    merges.add(ids.at(left), ids.at(right), ids.at(left + right));
  }
  return merges;
}

}  // namespace

std::array<std::string, 256> byte_spellings() {
  std::array<std::string, 256> spellings;
  char32_t spare = 0x100;
  for (char32_t byte = 0; byte < spellings.size(); ++byte) {
    const bool visible = (byte > ' ' && byte <= '~') || (byte > 0xA0 && byte != 0xAD);
    datasets::append_utf8(spellings.at(byte), visible ? byte : spare++);
  }
  return spellings;
}

BpeModel::BpeModel(const JsonField& model, bool byte_level)
    : byte_level_{byte_level}, ignore_merges_{model.flag_or("ignore_merges", false)} {
  Ids spellings;
  for (const auto& [spelling, field] : model["vocab"].members()) {
    const std::int32_t id = spellings[spelling] = read_token_id(field);
    if (!contents_.emplace(id, spelling).second) field.refuse("an id that no other token has");
  }
  merges_ = read_merges(model["merges"], spellings);
  byte_tokens_.fill(-1);
  if (byte_level) {
    read_byte_level_vocabulary(spellings);
  } else {
    read_character_vocabulary(spellings, model.flag_or("byte_fallback", false));
  }
  has_every_byte_ = std::ranges::count(byte_tokens_, -1) == 0;
  if (model.has("unk_token") && spellings.contains(model["unk_token"].text())) {
    unknown_ = spellings.at(model["unk_token"].text());
    fuse_unknown_ = model.flag_or("fuse_unk", false);
  }
}

void BpeModel::read_byte_level_vocabulary(const Ids& spellings) {
  std::unordered_map<std::string, char> bytes;
  for (const std::string& spelling : byte_spellings())
    bytes.emplace(spelling, static_cast<char>(bytes.size()));
  for (const auto& [spelling, id] : spellings) {
    std::string content;
    std::string_view rest = spelling;
    while (!rest.empty()) {
      const auto byte = bytes.find(std::string{rest.substr(0, datasets::utf8_length(rest))});
      if (byte == bytes.end()) break;
      content += byte->second;
      rest.remove_prefix(byte->first.size());
    }
    if (!rest.empty()) continue;  // No word leads to such a token, and it decodes as it is spelled.
    if (content.size() == 1) byte_tokens_.at(static_cast<unsigned char>(content[0])) = id;
    if (ignore_merges_) ids_.emplace(content, id);
    contents_[id] = std::move(content);
  }
}

void BpeModel::read_character_vocabulary(const Ids& spellings, bool byte_fallback) {
  ids_ = spellings;
  if (!byte_fallback) return;
  for (std::size_t byte = 0; byte < byte_tokens_.size(); ++byte) {
    if (const auto token = ids_.find(fmt::format("<0x{:02X}>", byte)); token != ids_.end())
      byte_tokens_.at(byte) = token->second;
  }
}

std::string_view BpeModel::first_symbol(std::string_view text) const {
  return text.substr(0, byte_level_ ? 1 : std::max<std::size_t>(datasets::utf8_length(text), 1));
}

std::optional<std::int32_t> BpeModel::own_token(std::string_view symbol) const {
  if (byte_level_) {
    const std::int32_t token = byte_tokens_[static_cast<unsigned char>(symbol[0])];
    return token < 0 ? std::nullopt : std::optional{token};
  }
  const auto token = ids_.find(std::string{symbol});
  return token == ids_.end() ? std::nullopt : std::optional{token->second};
}

bool BpeModel::has_bytes_of(std::string_view symbol) const {
  return std::ranges::all_of(symbol, [&](unsigned char byte) { return byte_tokens_[byte] >= 0; });
}

std::vector<std::int32_t> BpeModel::encode(std::string_view word) const {
  if (ignore_merges_) {
    if (const auto whole = ids_.find(std::string{word}); whole != ids_.end()) return {whole->second};
  }
  std::vector<std::int32_t> tokens;
  tokens.reserve(word.size());
  // As in the tokenizers library, an unknown token is added only at the next character that is in the
  // vocabulary. So the fallback bytes of a later character can come before it.
  bool unknown_is_pending = false;
  while (!word.empty()) {
    const std::string_view symbol = first_symbol(word);
    word.remove_prefix(symbol.size());
    if (const std::optional<std::int32_t> token = own_token(symbol)) {
      if (std::exchange(unknown_is_pending, false)) tokens.push_back(*unknown_);
      tokens.push_back(*token);
    } else if (has_bytes_of(symbol)) {
      for (const unsigned char byte : symbol) tokens.push_back(byte_tokens_[byte]);
    } else if (unknown_) {
      if (unknown_is_pending && !fuse_unknown_) tokens.push_back(*unknown_);
      unknown_is_pending = true;
    }
  }
  if (unknown_is_pending) tokens.push_back(*unknown_);
  if (!merges_.empty()) merges_.apply(tokens);
  return tokens;
}

bool BpeModel::never_merges_into(const std::string& mark) const {
  if (byte_level_ || ignore_merges_ || may_drop() || !ids_.contains(mark)) return false;
  return std::ranges::none_of(ids_, [&](const auto& entry) {
    std::string_view rest = entry.first;
    while (rest.starts_with(mark)) rest.remove_prefix(mark.size());
    return rest.find(mark) != std::string_view::npos;
  });
}

std::string_view BpeModel::first_dropped(std::string_view text) const {
  while (may_drop() && !text.empty()) {
    const std::string_view symbol = first_symbol(text);
    if (!has_bytes_of(symbol) && !own_token(symbol)) return symbol;
    text.remove_prefix(symbol.size());
  }
  return {};
}

}  // namespace troupe::train
