#pragma once

// A row of logits in chunks, each of which one warp reads at once.

#include <cfloat>
#include <cmath>

#include "reduce.cuh"

namespace troupe::gpu::kernels {

inline constexpr int logits_per_lane = 16;
inline constexpr unsigned logits_per_chunk = warp_size * logits_per_lane;

/// Ids and counts of tokens are floats, which is exact up to 2^24, so that they can be shuffled and summed.
struct RankedToken {
  float logit = -INFINITY;
  float id = 0;

  [[nodiscard]] __device__ bool outranks(const RankedToken& other) const {
    return logit > other.logit || (logit == other.logit && id < other.id);
  }
};

__device__ inline RankedToken best_across_warp(RankedToken best) {
  for (int distance = warp_size / 2; distance > 0; distance /= 2) {
    const RankedToken other{__shfl_xor_sync(0xFFFFFFFFU, best.logit, distance),
                            __shfl_xor_sync(0xFFFFFFFFU, best.id, distance)};
    if (other.outranks(best)) best = other;
  }
  return best;
}

/// Gives each logit a weight in proportion to its probability. The peak weighs 1.
struct Tempering {
  float peak;
  float inverse_temperature;  ///< With 0, every token weighs 1.

  // Both factors are kept finite, since either of them may be 0.
  [[nodiscard]] __device__ static Tempering of(float peak, float temperature) {
    return {peak, fminf(1 / temperature, FLT_MAX)};
  }
  [[nodiscard]] __device__ float log_weight(float logit) const {
    return fmaxf(logit - peak, -FLT_MAX) * inverse_temperature;
  }
  [[nodiscard]] __device__ float weight(float logit) const { return __expf(log_weight(logit)); }
};

/// One lane's tokens of a chunk, which are neighbours. Those past the row's end have the logit -infinity.
struct LaneTokens {
  Pack<logits_per_lane> logits;
  unsigned first;

  [[nodiscard]] __device__ RankedToken operator[](int i) const {
    return {logits[i], static_cast<float>(first) + static_cast<float>(i)};
  }

  /// The chunk's best token of those that `limit` outranks. The whole warp must call it.
  [[nodiscard]] __device__ RankedToken best_below(const RankedToken& limit) const {
    RankedToken best;
#pragma unroll
    for (int i = 0; i < logits_per_lane; ++i) {
      if (limit.outranks((*this)[i]) && logits[i] > best.logit) best = (*this)[i];
    }
    return best_across_warp(best);
  }
};

struct alignas(16) ChunkSummary {
  RankedToken best;
  // Sums of weights, with the chunk's best as the peak.
  float reported_sum;  ///< At the reported temperature. It is NaN if a logit is not finite.
  float drawn_sum;     ///< At the temperature of the draw.
};

template <class T>
__device__ LaneTokens read_lane_tokens(const T* logits, unsigned classes, unsigned chunk) {
  LaneTokens own{{}, chunk * logits_per_chunk + lane() * logits_per_lane};
  if (own.first + logits_per_lane <= classes && reinterpret_cast<std::uintptr_t>(logits) % 16 == 0) {
    const Pack<8> low = load<8>(logits + own.first);
    const Pack<8> high = load<8>(logits + own.first + 8);
#pragma unroll
    for (int i = 0; i < logits_per_lane; ++i) own.logits[i] = i < 8 ? low[i % 8] : high[i % 8];
  } else {
#pragma unroll
    for (int i = 0; i < logits_per_lane; ++i)
      own.logits[i] = own.first + i < classes ? load<1>(logits + own.first + i)[0] : -INFINITY;
  }
  return own;
}

/// One row. Its type is not a template parameter, since that would double the size of a large kernel.
struct ChunkedLogits {
  const void* logits;
  bool is_bf16;
  unsigned classes;
  unsigned chunks;
  ChunkSummary* summaries;

  [[nodiscard]] __device__ LaneTokens read(unsigned chunk) const {
    return is_bf16 ? read_lane_tokens(static_cast<const BFloat16*>(logits), classes, chunk)
                   : read_lane_tokens(static_cast<const float*>(logits), classes, chunk);
  }
  [[nodiscard]] __device__ float logit_of(unsigned id) const {
    return is_bf16 ? load<1>(static_cast<const BFloat16*>(logits) + id)[0]
                   : static_cast<const float*>(logits)[id];
  }
};

}  // namespace troupe::gpu::kernels
