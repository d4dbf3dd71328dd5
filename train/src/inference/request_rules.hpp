#pragma once

#include <troupe/train/completion.hpp>
#include <troupe/train/tokenizer.hpp>

#include <string_view>

namespace troupe::train {

/// What requests must fit.
struct RequestRules {
  std::size_t context = 0;
  std::size_t vocabulary = 0;
  std::vector<std::int32_t> end_tokens;
  std::optional<Tokenizer> tokenizer;
  std::vector<std::string> adapters;

  /// Throws InvalidArgument. Its message calls the prompt `name`.
  void check(const GenerationRequest& request, std::string_view name = "the prompt") const;
  /// The same for all but the tokens.
  void check_settings(const GenerationRequest& request) const;
  /// 0 for none, and 1 for the first.
  [[nodiscard]] std::uint32_t adapter_number(const std::string& name) const;
};

}  // namespace troupe::train
