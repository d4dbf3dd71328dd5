#include "inference/text_stream.hpp"

#include <algorithm>
#include <utility>

namespace troupe::train {

std::string TextStream::add(std::int32_t token) {
  constexpr std::string_view replacement = "\uFFFD";
  constexpr std::size_t most_undecoded = 64;
  undecoded_.push_back(token);
  std::string text = tokenizer_.decode_continuation(undecoded_);
  // A token may end within a character, which the next ones then complete.
  const bool whole = !text.ends_with(replacement) || undecoded_.size() == most_undecoded;
  while (!whole && text.ends_with(replacement)) text.resize(text.size() - replacement.size());
  const std::size_t known = std::min(std::exchange(accepted_bytes_, whole ? 0 : text.size()), text.size());
  if (whole) undecoded_.clear();
  return accept(text.substr(known));
}

std::string TextStream::finish() {
  if (stopped_) return "";
  const std::string rest = tokenizer_.decode_continuation(std::exchange(undecoded_, {}));
  const std::string certain = accept(rest.substr(std::min(accepted_bytes_, rest.size())));
  return certain + std::exchange(held_, "");
}

std::string TextStream::accept(const std::string& text) {
  const bool trims = !text.empty() && std::exchange(trims_space_, false) && text.front() == ' ';
  held_.append(text, trims ? 1 : 0);

  std::size_t first_stop = std::string::npos;
  for (const std::string& stop : stop_) first_stop = std::min(first_stop, held_.find(stop));
  if (first_stop != std::string::npos) {
    stopped_ = true;
    return std::exchange(held_, "").substr(0, first_stop);
  }
  const auto may_begin_stop = [this](std::size_t at) {
    return std::ranges::any_of(
        stop_, [&](const std::string& stop) { return stop.starts_with(std::string_view{held_}.substr(at)); });
  };
  std::size_t certain = 0;
  while (certain < held_.size() && !may_begin_stop(certain)) ++certain;
  std::string released = held_.substr(0, certain);
  held_.erase(0, certain);
  return released;
}

}  // namespace troupe::train
