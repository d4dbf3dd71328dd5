#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

namespace troupe::train {

/// What GPT-2 encodes on its own: a word with the space before it, a number, punctuation, an ending such
/// as 'll, or white space.
inline constexpr std::string_view gpt2_word_pattern =
    R"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// Cuts text into the pieces that are encoded apart. Callable from any thread.
class WordSplitter {
 public:
  using Visitor = std::function<void(std::string_view)>;

  /// Cuts each piece again, before and after every match of a regular expression as the tokenizers library
  /// reads one. Throws InvalidArgument, with the reason, if it does not compile.
  void add(std::string_view pattern);

  /// `text` must be valid UTF-8.
  void for_each_word(std::string_view text, const Visitor& visit) const;

 private:
  class Pattern;

  void split(std::size_t level, std::string_view text, const Visitor& visit) const;

  std::vector<std::shared_ptr<const Pattern>> patterns_;
};

}  // namespace troupe::train
