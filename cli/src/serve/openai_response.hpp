#pragma once

#include "openai_request.hpp"

#include <nlohmann/json_fwd.hpp>

namespace troupe::cli {

[[nodiscard]] std::string error_body(const ApiError& error);
[[nodiscard]] std::string model_list_body(const std::vector<std::string>& names, std::int64_t created);
[[nodiscard]] std::string model_body(const std::string& name, std::int64_t created);

/// Writes the answer to one request, whole or as server-sent events.
class OpenAiResponse {
 public:
  /// Both must outlive this. `number` makes its id unique.
  OpenAiResponse(const OpenAiRequest& request, const train::Tokenizer& tokenizer, std::uint64_t number);

  /// Takes in the progress of a choice.
  void add(const train::RequestProgress& progress);
  /// The same, and returns the events that tell of it.
  [[nodiscard]] std::string add_as_events(const train::RequestProgress& progress);

  /// These two are for when every choice has finished.
  [[nodiscard]] std::string whole_body() const;
  [[nodiscard]] std::string last_events() const;

  [[nodiscard]] static std::string error_event(const ApiError& error);

 private:
  using Json = nlohmann::ordered_json;

  [[nodiscard]] Json envelope(Json choices) const;
  [[nodiscard]] Json usage() const;
  /// `offset` counts the characters that the choice's earlier tokens spell, and is advanced.
  [[nodiscard]] Json choice(std::size_t index, const train::Completion& part, std::size_t& offset) const;
  [[nodiscard]] Json chat_log_probabilities(std::span<const train::GeneratedToken> tokens) const;
  [[nodiscard]] Json text_log_probabilities(std::span<const train::GeneratedToken> tokens,
                                            std::size_t& offset) const;
  [[nodiscard]] std::string spelling(std::int32_t token) const;

  const OpenAiRequest& request_;
  const train::Tokenizer& tokenizer_;
  std::string id_;
  std::int64_t created_;
  std::vector<train::Completion> completions_;
  std::vector<std::size_t> offsets_;
};

}  // namespace troupe::cli
