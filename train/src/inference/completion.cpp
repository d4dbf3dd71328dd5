#include <troupe/train/completion.hpp>

#include <algorithm>

namespace troupe::train {

void Completion::append(const Completion& later) {
  if (tokens.empty()) cached_tokens = later.cached_tokens;
  tokens.insert(tokens.end(), later.tokens.begin(), later.tokens.end());
  text += later.text;
  finish = later.finish;
  error = later.error;
  request_at_fault = later.request_at_fault;
}

std::vector<std::int32_t> Completion::token_ids() const {
  std::vector<std::int32_t> ids(tokens.size());
  std::ranges::transform(tokens, ids.begin(), &GeneratedToken::token);
  return ids;
}

void Completion::throw_if_failed() const {
  if (finish != FinishReason::Failed) return;
  if (request_at_fault) throw InvalidArgument{error};
  throw InvalidData{error};
}

}  // namespace troupe::train
