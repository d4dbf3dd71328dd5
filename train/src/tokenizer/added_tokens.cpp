#include "tokenizer/added_tokens.hpp"

#include "tokenizer/unicode.hpp"

#include <algorithm>

namespace troupe::train {
namespace {

bool counts_as_special(const AddedToken& token, std::span<const std::int32_t> also_special) {
  return token.special || std::ranges::count(also_special, token.id) != 0;
}

bool lies_in_any(std::span<const TextRange> ranges, std::size_t offset) {
  const auto range = std::ranges::upper_bound(ranges, offset, {}, &TextRange::end);
  return range != ranges.end() && range->begin <= offset;
}

}  // namespace

AddedTokens::AddedTokens(std::vector<AddedToken> tokens) {
  // In descending order, a token comes before those that it begins with.
  std::ranges::sort(tokens, std::greater{}, &AddedToken::pattern);
  for (AddedToken& token : tokens)
    by_first_byte_.at(static_cast<unsigned char>(token.pattern[0])).push_back(std::move(token));
}

void AddedTokens::split(std::string_view text, std::span<const TextRange> literal,
                        std::span<const std::int32_t> also_special,
                        const std::function<void(TextRange)>& visit_text,
                        const std::function<void(std::int32_t)>& visit_token) const {
  std::size_t visited = 0;
  for (std::size_t at = 0; at < text.size();) {
    const std::vector<AddedToken>& candidates = by_first_byte_[static_cast<unsigned char>(text[at])];
    const auto token = std::ranges::find_if(
        candidates, [&](const AddedToken& one) { return text.substr(at).starts_with(one.pattern); });
    if (token == candidates.end()) {
      ++at;
      continue;
    }
    std::size_t begin = at;
    at += token->pattern.size();
    // The last byte decides, because a normalized pattern may begin with a space of the text before it.
    if (lies_in_any(literal, at - 1) && counts_as_special(*token, also_special)) continue;
    if (token->lstrip && visited < begin)
      begin -= trailing_space_bytes(text.substr(visited, begin - visited));
    if (visited < begin) visit_text({visited, begin});
    visit_token(token->id);
    visited = at + (token->rstrip ? leading_space_bytes(text.substr(at)) : 0);
  }
  if (visited < text.size()) visit_text({visited, text.size()});
}

bool AddedTokens::any_special(std::span<const std::int32_t> also_special) const {
  return std::ranges::any_of(by_first_byte_, [&](const std::vector<AddedToken>& tokens) {
    return std::ranges::any_of(tokens,
                               [&](const AddedToken& one) { return counts_as_special(one, also_special); });
  });
}

}  // namespace troupe::train
