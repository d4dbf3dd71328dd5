// Takes the place of cudnn_attention.cpp: causal attention in plain loops, which knows the tensors only by
// the dimensions and strides that cuDNN would be given.

#include <troupe/runtime/error.hpp>

#include <algorithm>
#include <cmath>
#include <vector>

#include "fused_attention.hpp"
#include "gpu/emulator/emulator.hpp"
#include "libraries.hpp"

namespace troupe::gpu {
namespace {

using compute::BFloat16;

/// One head of one sequence.
class StridedHead {
 public:
  StridedHead(const FusedShape& shape, const FusedTensors& tensors, std::int64_t sequence, std::int64_t head)
      : shape_{shape}, tensors_{tensors}, sequence_{sequence}, head_{head} {}

  void forward() const {
    for (std::int64_t row = 0; row < length(); ++row) {
      double denominator = 0;
      for (std::int64_t seen = 0; seen <= row; ++seen) denominator += std::exp(score(row, seen));
      statistic(row) = static_cast<float>(std::log(denominator));
      std::vector<double> sums(width());
      for (std::int64_t seen = 0; seen <= row; ++seen) {
        const double weight = probability(row, seen);
        for (std::int64_t i = 0; i < width(); ++i)
          sums[i] += weight * input(tensors_.qkv[2], seen, i).value();
      }
      for (std::int64_t i = 0; i < width(); ++i) output(tensors_.output, row, i) = BFloat16::from(sums[i]);
    }
  }

  void backward() const {
    std::array<std::vector<double>, 3> sums;
    sums.fill(std::vector<double>(length() * width()));
    for (std::int64_t row = 0; row < length(); ++row) {
      for (std::int64_t seen = 0; seen <= row; ++seen) {
        const double weight = probability(row, seen);
        double d_score = 0;
        for (std::int64_t i = 0; i < width(); ++i) {
          d_score += shape_.scale * weight * output(tensors_.d_output, row, i).value() *
                     (input(tensors_.qkv[2], seen, i).value() - output(tensors_.output, row, i).value());
        }
        for (std::int64_t i = 0; i < width(); ++i) {
          sums[0][row * width() + i] += d_score * input(tensors_.qkv[1], seen, i).value();
          sums[1][seen * width() + i] += d_score * input(tensors_.qkv[0], row, i).value();
          sums[2][seen * width() + i] += weight * output(tensors_.d_output, row, i).value();
        }
      }
    }
    for (std::size_t part = 0; part < 3; ++part) {
      for (std::int64_t at = 0; at < length() * width(); ++at) {
        input(tensors_.d_qkv.at(part), at / width(), at % width()) = BFloat16::from(sums.at(part)[at]);
      }
    }
  }

 private:
  [[nodiscard]] std::int64_t length() const { return shape_.dimensions[2]; }
  [[nodiscard]] std::int64_t width() const { return shape_.dimensions[3]; }

  [[nodiscard]] std::int64_t offset(const FusedShape::Four& strides, std::int64_t row, std::int64_t i) const {
    return sequence_ * strides[0] + head_ * strides[1] + row * strides[2] + i * strides[3];
  }
  [[nodiscard]] BFloat16& input(void* data, std::int64_t row, std::int64_t i) const {
    return static_cast<BFloat16*>(data)[offset(shape_.input_strides, row, i)];
  }
  [[nodiscard]] BFloat16& output(void* data, std::int64_t row, std::int64_t i) const {
    return static_cast<BFloat16*>(data)[offset(shape_.output_strides, row, i)];
  }
  [[nodiscard]] float& statistic(std::int64_t row) const {
    return static_cast<float*>(tensors_.statistics)[offset(shape_.statistics_strides, row, 0)];
  }

  [[nodiscard]] double score(std::int64_t row, std::int64_t seen) const {
    double sum = 0;
    for (std::int64_t i = 0; i < width(); ++i) {
      sum += input(tensors_.qkv[0], row, i).value() * input(tensors_.qkv[1], seen, i).value();
    }
    return sum * shape_.scale;
  }
  [[nodiscard]] double probability(std::int64_t row, std::int64_t seen) const {
    return std::exp(score(row, seen) - statistic(row));
  }

  const FusedShape& shape_;
  const FusedTensors& tensors_;
  std::int64_t sequence_;
  std::int64_t head_;
};

class StandInPlan final : public FusedPlan {
 public:
  StandInPlan(cudaStream_t stream, const FusedShape& shape) : stream_{stream}, shape_{shape} {}

  void run(const FusedTensors& tensors) override {
    for (void* address : {tensors.qkv[0], tensors.qkv[1], tensors.qkv[2], tensors.output, tensors.statistics,
                          tensors.d_output, tensors.d_qkv[0], tensors.d_qkv[1], tensors.d_qkv[2]}) {
      emulator::require(reinterpret_cast<std::uintptr_t>(address) % 16 == 0,
                        "cuDNN's tensors are aligned to 16 bytes");
    }
    ++emulator::counts().fused_attentions;
    const auto attend = [shape = shape_, tensors] {
      for (std::int64_t sequence = 0; sequence < shape.dimensions[0]; ++sequence) {
        for (std::int64_t head = 0; head < shape.dimensions[1]; ++head) {
          const StridedHead one{shape, tensors, sequence, head};
          shape.backward ? one.backward() : one.forward();
        }
      }
      return true;
    };
    emulator::enqueue(stream_, attend, "stand_in_cudnn_sdpa");
  }

 private:
  cudaStream_t stream_;
  FusedShape shape_;
};

class StandInAttention final : public FusedAttention {
 public:
  explicit StandInAttention(cudaStream_t stream) : stream_{stream} {}

  std::unique_ptr<FusedPlan> plan(const FusedShape& shape) override {
    if (shape.dimensions[3] % 8 != 0) throw Unsupported{"hidden_dim should be multiple of 8"};
    // As on Ampere, where only forward takes wide heads.
    if (shape.backward && shape.dimensions[3] > 128) throw Unsupported{"hidden_dim should be at most 128"};
    return std::make_unique<StandInPlan>(stream_, shape);
  }

 private:
  cudaStream_t stream_;
};

}  // namespace

LibraryUse describe_cudnn() { return {"cuDNN", Version{9, 0}, Version{9, 0}, "a stand-in", without_cudnn}; }

std::unique_ptr<FusedAttention> make_fused_attention(Queue& queue, Version /*compute_capability*/) {
  return std::make_unique<StandInAttention>(queue.stream());
}

}  // namespace troupe::gpu
