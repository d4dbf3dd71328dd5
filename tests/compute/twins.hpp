#pragma once

// What the files of ops/ share. Each has the twins of some ops, and the scenarios that compare a device's
// kernels with them.

#include <troupe/compute/device.hpp>

#include "compute/kernel_checks.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>
#include <vector>

namespace troupe::testing {

using namespace compute;  // NOLINT(google-build-using-namespace)

/// The sizes that every scenario is run at.
struct TrialSizes {
  std::size_t rows;
  std::size_t cols;
  std::size_t outputs;
  AttentionShape attention;
  std::size_t misalignment;
};

struct Twins {
  using Scenario = void (*)(Trial&, const TrialSizes&);

  Device& device;
  std::vector<std::pair<const char*, Scenario>> scenarios;

  template <class Op>
  void add(void (*twin)(const Op&)) {
    device.add_op<Op>(twin);
  }
  void add_scenario(const char* name, Scenario scenario) { scenarios.emplace_back(name, scenario); }
};

/// An optional tensor that was left out reads as zeros.
inline double get(const Tensor& tensor, std::size_t at) {
  if (!tensor.present()) return 0;
  if (tensor.type == DType::BF16) return static_cast<const BFloat16*>(tensor.data)[at].value();
  return static_cast<const float*>(tensor.data)[at];
}

inline double get(const Tensor& tensor, std::size_t row, std::size_t col) {
  return get(tensor, row * tensor.cols + col);
}

inline void set(const Tensor& tensor, std::size_t at, double value) {
  if (!tensor.present()) return;
  if (tensor.type == DType::BF16) {
    static_cast<BFloat16*>(tensor.data)[at] = BFloat16::from(static_cast<float>(value));
  } else {
    static_cast<float*>(tensor.data)[at] = static_cast<float>(value);
  }
}

inline void set(const Tensor& tensor, std::size_t row, std::size_t col, double value) {
  set(tensor, row * tensor.cols + col, value);
}

inline void increase(const Tensor& tensor, std::size_t at, double amount) {
  set(tensor, at, get(tensor, at) + amount);
}

template <class Term>
double sum_over(std::size_t count, const Term& term) {
  double sum = 0;
  for (std::size_t i = 0; i < count; ++i) sum += term(i);
  return sum;
}

inline double plain_gelu(double x) {
  return 0.5 * x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

inline double plain_gelu_derivative(double x) { return (plain_gelu(x + 1e-6) - plain_gelu(x - 1e-6)) / 2e-6; }

/// Replaces scores by their softmax, and returns the log of its denominator.
inline double plain_softmax(std::vector<double>& scores) {
  const double largest = std::ranges::max(scores);
  const double log_sum =
      largest +
      std::log(sum_over(scores.size(), [&](std::size_t i) { return std::exp(scores[i] - largest); }));
  for (double& score : scores) score = std::exp(score - log_sum);
  return log_sum;
}

inline std::int32_t index_at(const Tensor& indices, std::size_t at) {
  return indices.elements<std::int32_t>()[at];
}

/// As `set`, with a BF16 tensor rounded stochastically.
inline void set_with_noise(const Tensor& tensor, std::size_t at, double value, const RoundingNoise& noise) {
  set(tensor, at, tensor.type == DType::BF16 ? noise.round(static_cast<float>(value), at).value() : value);
}

}  // namespace troupe::testing
