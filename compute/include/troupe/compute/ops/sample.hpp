#pragma once

#include <troupe/compute/op.hpp>

namespace troupe::compute {

inline constexpr std::size_t most_alternatives = 20;

/// How one row of logits is sampled. All are floats, so that they are a row of an F32 tensor.
struct SampleSettings {
  float temperature = 1;  ///< 0 takes the likeliest token.
  float top_k = 0;        ///< Keeps this many of the likeliest tokens; 0 for all.
  float top_p = 1;        ///< And then the fewest of those that hold this share of their probability.
  /// From [0, 1). The kept tokens divide that range by their probabilities, in the order of their ids.
  float draw = 0;
  float reported_temperature = 1;  ///< Log-probabilities are those of all the logits divided by this.
  float alternatives = 0;          ///< How many of the likeliest tokens to report.
};

struct ScoredToken {
  float token = 0;
  float log_probability = 0;
};

/// A row of `Sample::results`.
struct SampleResult {
  ScoredToken chosen;  ///< Its token is -1 if a logit is not finite, and the rest of the row is then zeros.
  /// The likeliest first. Those that were not asked for, or are past `classes`, are zeros.
  ScoredToken alternatives[most_alternatives];  // NOLINT(*-avoid-c-arrays): a GPU's kernels write it too.
};

inline constexpr std::size_t sample_settings_cols = sizeof(SampleSettings) / sizeof(float);
inline constexpr std::size_t sample_result_cols = sizeof(SampleResult) / sizeof(float);

/// Draws a token from each row of logits. Of two equal logits, the lower id counts as the likelier. Columns
/// from `classes` on are padding, whatever they hold.
struct Sample {
  static constexpr const char* name = "Sample";

  Tensor logits;    ///< [R, at least classes]
  Tensor settings;  ///< F32 [R, sample_settings_cols]
  Tensor results;   ///< F32 [R, sample_result_cols]
  std::size_t classes = 0;
};

inline void check(const Sample& op) {
  const ArgumentCheck arguments{Sample::name};
  const Tensor& logits = op.logits;
  arguments.vector("logits", logits, arguments.working_type("logits", logits), logits.size());
  arguments.require(op.classes > 0 && op.classes <= logits.cols && op.classes <= std::size_t{1} << 24U,
                    "classes must be from 1 to the number of columns of logits, and at most 2^24");
  arguments.matrix("settings", op.settings, DType::F32, logits.rows, sample_settings_cols);
  arguments.matrix("results", op.results, DType::F32, logits.rows, sample_result_cols);
}

}  // namespace troupe::compute
