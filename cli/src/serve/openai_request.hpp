#pragma once

#include <troupe/train/inference.hpp>

#include <stdexcept>
#include <string>
#include <vector>

namespace troupe::cli {

inline constexpr std::size_t most_request_bytes = std::size_t{4} << 20U;
/// The prompts of a request, times its `n`.
inline constexpr std::size_t most_choices = 128;

/// An answer other than 200, as OpenAI's API describes one.
struct ApiError : std::runtime_error {
  ApiError(int http_status, const std::string& message, std::string faulty_parameter = "",
           std::string error_code = "")
      : std::runtime_error{message},
        status{http_status},
        parameter{std::move(faulty_parameter)},
        code{std::move(error_code)} {}

  int status;
  std::string parameter;
  std::string code;
};

enum class Endpoint : bool { Completions, Chat };

/// A request to /v1/completions or /v1/chat/completions that has been checked.
struct OpenAiRequest {
  Endpoint endpoint = Endpoint::Completions;
  std::string model;
  std::vector<train::GenerationRequest> choices;  ///< `n` for each prompt.
  std::size_t n = 1;
  bool log_probabilities = false;
  bool streams = false;
  bool streams_usage = false;
};

/// A model, and the name that requests call it by. Its adapters go by their own.
struct ServedModel {
  train::InferenceModel model;
  std::string name;
  std::optional<std::string> alias;  ///< Accepted in requests, but not listed.

  [[nodiscard]] std::vector<std::string> names() const;
  /// Throws ApiError. The whole path or hub name that the model was given by is accepted too.
  void require_name(const std::string& asked) const;
};

/// Throws ApiError, naming the parameter. `any_seed` is for a request that has none.
[[nodiscard]] OpenAiRequest parse_openai_request(Endpoint endpoint, const std::string& body,
                                                 const ServedModel& served, std::uint64_t any_seed);

}  // namespace troupe::cli
