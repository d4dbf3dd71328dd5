#pragma once

// What every inference engine takes and gives. All of it can be passed between actors.

#include <troupe/runtime/array.hpp>
#include <troupe/runtime/error.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace troupe::train {

enum class FinishReason : std::uint8_t {
  EndToken,
  StopString,
  Length,  ///< It reached `max_tokens`, or the end of the context or of the cache.
  Failed,
};

}  // namespace troupe::train

MSGPACK_ADD_ENUM(troupe::train::FinishReason)

namespace troupe::train {

inline constexpr std::size_t most_stop_strings = 16;
inline constexpr std::size_t most_stop_string_bytes = 1024;
inline constexpr std::size_t most_alternatives = 20;

/// A prompt as token ids, with the settings for sampling its continuation and for stopping.
struct GenerationRequest {
  std::vector<std::int32_t> prompt;
  std::size_t max_tokens = 100;
  double temperature = 1;  ///< 0 always takes the likeliest token.
  std::size_t top_k = 0;   ///< Draws among this many of the likeliest tokens; 0 for all.
  double top_p = 1;        ///< And then among the fewest of those that hold this share of their probability.
  std::uint64_t seed = 1;
  std::vector<std::string> stop;          ///< The text ends before the first of these.
  std::vector<std::int32_t> stop_tokens;  ///< These end it as the model's own end tokens do.
  /// Keeps generating after the model's end tokens and after `stop_tokens`.
  bool ignore_end_tokens = false;
  std::size_t alternatives = 0;  ///< How many of the likeliest tokens to report with each token.
  /// Log-probabilities are those after the temperature, as training needs them, and not the model's own.
  bool tempered_log_probabilities = false;
  std::string adapter;              ///< The name of one of the model's adapters, or empty for none.
  bool trim_leading_space = false;  ///< For chat formats that put a space before an answer.
  /// Goes on past the model's context, of which the model then sees the latest part. Each such token costs a
  /// pass over the whole context.
  bool past_context = false;
  /// The tokens that an unfinished run of this request gave. It goes on after them, as if it had never
  /// stopped. They count towards `max_tokens`.
  std::vector<std::int32_t> resumed;

  MSGPACK_DEFINE(prompt, max_tokens, temperature, top_k, top_p, seed, stop, stop_tokens, ignore_end_tokens,
                 alternatives, tempered_log_probabilities, adapter, trim_leading_space, past_context, resumed)
};

/// A token id and the natural logarithm of its probability.
struct ScoredToken {
  std::int32_t token = 0;
  float log_probability = 0;

  bool operator==(const ScoredToken&) const = default;
  MSGPACK_DEFINE(token, log_probability)
};

struct GeneratedToken {
  std::int32_t token = 0;
  float log_probability = 0;
  std::vector<ScoredToken> alternatives;  ///< The likeliest first.

  bool operator==(const GeneratedToken&) const = default;
  MSGPACK_DEFINE(token, log_probability, alternatives)
};

/// What a request has produced: all of it, or the part since the last one.
struct Completion {
  std::vector<GeneratedToken> tokens;  ///< With the end token, and those that spell a stop string.
  /// The text, without the end token or a stop string. It always holds whole UTF-8 characters, so a part's
  /// text may lag behind its tokens. It is empty if the model has no tokenizer.
  std::string text;
  std::optional<FinishReason> finish;  ///< Nothing while more will come.
  std::size_t cached_tokens = 0;       ///< Of the prompt, that the cache already held.
  std::string error;                   ///< Why it has failed.
  bool request_at_fault = false;  ///< It failed as InvalidArgument would, and not by a fault of the model.

  /// Appends the tokens and text of the same request's next part, and takes its finish reason and error.
  void append(const Completion& later);
  [[nodiscard]] std::vector<std::int32_t> token_ids() const;
  /// Throws InvalidArgument or InvalidData.
  void throw_if_failed() const;

  MSGPACK_DEFINE(tokens, text, finish, cached_tokens, error, request_at_fault)
};

using RequestId = std::uint64_t;

struct RequestProgress {
  RequestId request = 0;
  Completion added;

  MSGPACK_DEFINE(request, added)
};

struct EngineStats {
  std::size_t running = 0;
  std::size_t waiting = 0;
  std::size_t pages = 0;       ///< Of the cache, each for 16 tokens.
  std::size_t used_pages = 0;  ///< By running requests.
  // Totals since the engine started.
  std::uint64_t prompt_tokens = 0;
  std::uint64_t cached_tokens = 0;  ///< Of those.
  std::uint64_t generated_tokens = 0;
  std::uint64_t preemptions = 0;

  MSGPACK_DEFINE(running, waiting, pages, used_pages, prompt_tokens, cached_tokens, generated_tokens,
                 preemptions)
};

}  // namespace troupe::train
