#pragma once

#include <troupe/runtime/array.hpp>

#include <cstdint>
#include <span>
#include <vector>

namespace troupe::train {

/// One forward pass of an engine: a chunk of each of some sequences. There may be none.
struct InferencePass {
  std::vector<std::int32_t> tokens;
  std::vector<std::int32_t> positions;
  std::vector<std::int32_t> offsets{0};  ///< The first row of each sequence, and then the end of the last.
  std::vector<std::vector<std::int32_t>> pages;  ///< Of each sequence.
  std::vector<std::uint32_t> adapters;           ///< Of each sequence: 0 for none, and 1 for the first.
  std::vector<std::int32_t> output_rows;
  std::vector<float> sample_settings;  ///< A compute::SampleSettings for each of those.
  bool wants_logits = false;

  MSGPACK_DEFINE(tokens, positions, offsets, pages, adapters, output_rows, sample_settings, wants_logits)
};

/// Runs passes on a model and its cache, wherever those are.
class PassRunner {
 public:
  PassRunner() = default;
  PassRunner(const PassRunner&) = delete;
  PassRunner& operator=(const PassRunner&) = delete;
  virtual ~PassRunner() = default;

  /// For each output row, a compute::SampleResult, or with `wants_logits` the logits. Padding may follow. It
  /// is valid until the next call.
  virtual std::span<const float> run(const InferencePass& pass) = 0;
};

}  // namespace troupe::train
