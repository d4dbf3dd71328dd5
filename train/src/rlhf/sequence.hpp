#pragma once

#include <troupe/runtime/array.hpp>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace troupe::train::rlhf {

/// Tokens, and the positions [first, first + count) whose outputs matter.
struct Sequence {
  std::vector<std::int32_t> tokens;
  std::size_t first = 0;
  std::size_t count = 0;

  /// The positions that predict the answer's tokens.
  [[nodiscard]] static Sequence of_answer(std::vector<std::int32_t> prompt,
                                          std::span<const std::int32_t> answer) {
    const std::size_t first = prompt.size() - 1;
    prompt.insert(prompt.end(), answer.begin(), answer.end());
    return {std::move(prompt), first, answer.size()};
  }

  [[nodiscard]] static Sequence of_last_token(std::vector<std::int32_t> tokens) {
    const std::size_t last = tokens.size() - 1;
    return {std::move(tokens), last, 1};
  }

  /// The input for a reward model, which scores at the chat format's end token. That token replaces the
  /// answer's own end token, or is appended to a truncated answer.
  [[nodiscard]] Sequence closed_with(std::optional<std::int32_t> end_token, bool has_ended) const {
    std::vector<std::int32_t> closed = tokens;
    if (end_token && has_ended) closed.pop_back();
    if (end_token) closed.push_back(*end_token);
    return of_last_token(std::move(closed));
  }

  MSGPACK_DEFINE(tokens, first, count)
};

/// In tokens, or 0 if there are no sequences.
[[nodiscard]] inline std::size_t longest_of(std::span<const Sequence> sequences) {
  std::size_t longest = 0;
  for (const Sequence& sequence : sequences) longest = std::max(longest, sequence.tokens.size());
  return longest;
}

/// For each of some sequences, a number for each position that matters.
using TokenValues = std::vector<std::vector<double>>;

}  // namespace troupe::train::rlhf
