#pragma once

#include <troupe/train/completion.hpp>
#include <troupe/train/tokenizer.hpp>

#include <string>
#include <vector>

namespace troupe::train {

/// Turns a request's tokens into text as they come. It holds back a character that is not yet whole, and text
/// that may be the start of a stop string.
class TextStream {
 public:
  TextStream(Tokenizer tokenizer, const GenerationRequest& request)
      : tokenizer_{std::move(tokenizer)}, stop_{request.stop}, trims_space_{request.trim_leading_space} {}

  /// Returns the text that is now certain.
  [[nodiscard]] std::string add(std::int32_t token);
  /// Returns the rest, once no token will follow.
  [[nodiscard]] std::string finish();
  /// Whether a stop string has come. No text follows it.
  [[nodiscard]] bool stopped() const { return stopped_; }

 private:
  [[nodiscard]] std::string accept(const std::string& text);

  Tokenizer tokenizer_;
  std::vector<std::string> stop_;
  bool trims_space_;
  std::vector<std::int32_t> undecoded_;
  std::size_t accepted_bytes_ = 0;  ///< Of the text of those.
  std::string held_;
  bool stopped_ = false;
};

}  // namespace troupe::train
