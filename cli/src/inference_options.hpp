#pragma once

// The options that `troupe generate`, `chat` and `serve` share.

#include <troupe/train/engine_pool.hpp>

#include "options.hpp"

namespace troupe::cli {

/// Which model, and how its engine is set up.
class EngineFlags {
 public:
  /// Adds MODEL too. With `one_user`, it leaves out what only matters to many requests.
  void add_to(Options& parser, bool one_user = false);

  [[nodiscard]] train::InferenceOptions engine() const;
  /// Downloads what is missing.
  [[nodiscard]] train::InferenceModel find_model(std::map<std::string, std::string> adapters = {}) const;
  [[nodiscard]] bool sets_chat_format() const { return chat_format_ || system_prompt_; }

 private:
  std::string model_;
  std::optional<std::string> device_;
  std::optional<std::string> precision_;
  std::optional<std::string> chat_format_;
  std::optional<std::string> system_prompt_;
  std::optional<std::string> most_requests_;
  std::optional<std::string> pass_tokens_;
  std::optional<std::string> cache_tokens_;
};

class SamplingFlags {
 public:
  /// `default_max_tokens` is for the help alone.
  void add_to(Options& parser, const std::string& default_max_tokens);

  /// `defaults`, with what was given.
  [[nodiscard]] train::GenerationRequest settings(train::GenerationRequest defaults = {}) const;

 private:
  std::optional<std::string> max_tokens_;
  std::optional<std::string> temperature_;
  std::optional<std::string> top_k_;
  std::optional<std::string> top_p_;
  std::optional<std::string> seed_;
  std::vector<std::string> stop_;
};

/// Writes to standard output at once.
void print_now(std::string_view text);

}  // namespace troupe::cli
