#include "tokenizer/merges.hpp"

#include <numeric>
#include <queue>

namespace troupe::train {
namespace {

std::uint64_t pair_key(std::int32_t left, std::int32_t right) {
  return std::uint64_t{static_cast<std::uint32_t>(left)} << 32U | static_cast<std::uint32_t>(right);
}

}  // namespace

void Merges::add(std::int32_t left, std::int32_t right, std::int32_t joined) {
  rules_[pair_key(left, right)] = {added_++, joined};
}

const Merges::Rule* Merges::find(std::int32_t left, std::int32_t right) const {
  const auto found = rules_.find(pair_key(left, right));
  return found == rules_.end() ? nullptr : &found->second;
}

void Merges::apply(std::vector<std::int32_t>& word) const {
  constexpr std::int32_t absorbed = -1;
  // The tokens that are left form a linked list. An index past the end stands for no neighbour.
  std::vector<std::size_t> next(word.size());
  std::vector<std::size_t> previous(word.size());
  std::iota(next.begin(), next.end(), std::size_t{1});
  std::iota(previous.begin(), previous.end(), SIZE_MAX);
  const auto rule_at = [&](std::size_t at) {
    return at < word.size() && next[at] < word.size() ? find(word[at], word[next[at]]) : nullptr;
  };

  using Candidate = std::pair<std::size_t, std::size_t>;  // Rank, then position.
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto consider = [&](std::size_t at) {
    if (const Rule* rule = rule_at(at)) candidates.emplace(rule->rank, at);
  };
  for (std::size_t at = 0; at < word.size(); ++at) consider(at);
  while (!candidates.empty()) {
    const auto [rank, at] = candidates.top();
    candidates.pop();
    const Rule* rule = rule_at(at);
    if (rule == nullptr || rule->rank != rank) continue;  // An earlier merge took one of the two.
    word[at] = rule->joined;
    word[next[at]] = absorbed;
    next[at] = next[next[at]];
    if (next[at] < word.size()) previous[next[at]] = at;
    consider(previous[at]);
    consider(at);
  }
  std::erase(word, absorbed);
}

}  // namespace troupe::train
