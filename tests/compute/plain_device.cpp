#include "compute/plain_device.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <new>
#include <numbers>
#include <vector>

namespace troupe::testing {
namespace {

using namespace compute;

/// An optional tensor that was left out reads as zeros.
double get(const Tensor& tensor, std::size_t at) {
  if (!tensor.present()) return 0;
  if (tensor.type == DType::BF16) return static_cast<const BFloat16*>(tensor.data)[at].value();
  return static_cast<const float*>(tensor.data)[at];
}

double get(const Tensor& tensor, std::size_t row, std::size_t col) {
  return get(tensor, row * tensor.cols + col);
}

void set(const Tensor& tensor, std::size_t at, double value) {
  if (!tensor.present()) return;
  if (tensor.type == DType::BF16) {
    static_cast<BFloat16*>(tensor.data)[at] = BFloat16::from(static_cast<float>(value));
  } else {
    static_cast<float*>(tensor.data)[at] = static_cast<float>(value);
  }
}

void set(const Tensor& tensor, std::size_t row, std::size_t col, double value) {
  set(tensor, row * tensor.cols + col, value);
}

void increase(const Tensor& tensor, std::size_t at, double amount) {
  set(tensor, at, get(tensor, at) + amount);
}

template <class Term>
double sum_over(std::size_t count, const Term& term) {
  double sum = 0;
  for (std::size_t i = 0; i < count; ++i) sum += term(i);
  return sum;
}

double plain_gelu(double x) {
  return 0.5 * x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

double plain_gelu_slope(double x) { return (plain_gelu(x + 1e-6) - plain_gelu(x - 1e-6)) / 2e-6; }

/// Replaces scores by their softmax, and returns the log of its denominator.
double plain_softmax(std::vector<double>& scores) {
  const double largest = std::ranges::max(scores);
  const double log_sum =
      largest +
      std::log(sum_over(scores.size(), [&](std::size_t i) { return std::exp(scores[i] - largest); }));
  for (double& score : scores) score = std::exp(score - log_sum);
  return log_sum;
}

/// One query of one head, and how much it attends to each position up to its own.
struct PlainQuery {
  PlainQuery(const AttentionShape& shape, const Tensor& qkv, std::size_t index)
      : row{index / (shape.heads * shape.length) * shape.length + index % shape.length},
        first_row{row - index % shape.length},
        query{index / shape.length % shape.heads * shape.head_width},
        key{query + shape.width()},
        value{key + shape.width()},
        scale{1 / std::sqrt(static_cast<double>(shape.head_width))} {
    for (std::size_t other = first_row; other <= row; ++other) {
      weights.push_back(scale * sum_over(shape.head_width, [&](std::size_t c) {
                          return get(qkv, row, query + c) * get(qkv, other, key + c);
                        }));
    }
    log_sum = plain_softmax(weights);
  }

  std::size_t row;
  std::size_t first_row;
  std::size_t query;  ///< The first column of this head's query, and of its output.
  std::size_t key;
  std::size_t value;
  double scale;
  std::vector<double> weights;
  double log_sum = 0;
};

double plain_silu(double x) { return x / (1 + std::exp(-x)); }

/// Rotate is linear. Calls `term(column of qkv, column of grouped, factor)` for each term of one row.
template <class Term>
void for_each_rotary_term(const Rotation& rotation, std::size_t row, const Term& term) {
  const auto& [sequences, length, heads, head_width] = rotation.shape;
  const std::size_t half = head_width / 2;
  for (std::size_t col = 0; col < 3 * heads * head_width; ++col) {
    const std::size_t kind = col / (heads * head_width);  // Query, key or value.
    const std::size_t head = col / head_width % heads;
    const std::size_t i = col % head_width;
    const std::size_t source =
        kind == 0 ? head : heads + (kind - 1) * rotation.kv_heads + head * rotation.kv_heads / heads;
    if (kind == 2) {
      term(col, source * head_width + i, 1);
      continue;
    }
    const double angle =
        rotation.positions.elements<std::int32_t>()[row] * get(rotation.frequencies, i % half);
    term(col, source * head_width + i, rotation.magnitude * std::cos(angle));
    term(col, source * head_width + (i + half) % head_width,
         rotation.magnitude * std::sin(i < half ? -angle : angle));
  }
}

std::size_t cached_row(const AttentionShape& shape, const KeyValueCache& cache, std::size_t row,
                       std::size_t head, std::int32_t position) {
  const std::size_t cached_head = row / shape.length * cache.heads + head * cache.heads / shape.heads;
  return cached_head * cache.capacity + static_cast<std::size_t>(position);
}

class PlainDevice final : public Device {
 public:
  [[nodiscard]] std::string name() const override { return "plain loops"; }

  Buffer allocate(std::size_t bytes, Memory /*memory*/) override {
    static constexpr std::align_val_t boundary{alignment};
    void* data = operator new(bytes, boundary);
    std::memset(data, 0xFF, bytes);  // NaN, so that reading what was never written shows.
    return {data, bytes, [](void* memory) { operator delete(memory, boundary); }};
  }

  Event make_event() override { return Event{}; }
  void record(Stream /*stream*/, Event /*event*/) override {}
  void wait(Stream /*stream*/, Event /*event*/) override {}
  void synchronize(Event /*event*/, std::chrono::milliseconds /*timeout*/) override {}

 protected:
  void copy_bytes(Stream /*stream*/, const void* from, void* to, std::size_t bytes) override {
    std::memcpy(to, from, bytes);
  }

  void launch(const Zero& k) override {
    for (std::size_t i = 0; i < k.target.size(); ++i) set(k.target, i, 0);
  }

  void launch(const Convert& k) override {
    for (std::size_t i = 0; i < k.input.size(); ++i) set(k.output, i, get(k.input, i));
  }

  void launch(const Add& k) override {
    for (std::size_t i = 0; i < k.input.size(); ++i) increase(k.total, i, get(k.input, i));
  }

  void launch(const Sum& k) override {
    const double power = k.squares ? 2 : 1;
    increase(k.total, 0,
             sum_over(k.input.size(), [&](std::size_t i) { return std::pow(get(k.input, i), power); }));
  }

  void launch(const Embed& k) override {
    const auto look_up = [](const Tensor& table, const Tensor& indices, std::size_t row, std::size_t col) {
      const std::int32_t index = indices.present() ? indices.elements<std::int32_t>()[row] : -1;
      return index < 0 ? 0 : get(table, static_cast<std::size_t>(index), col);
    };
    for (std::size_t r = 0; r < k.output.rows; ++r) {
      for (std::size_t c = 0; c < k.output.cols; ++c) {
        set(k.output, r, c,
            look_up(k.token_table, k.tokens, r, c) + look_up(k.position_table, k.positions, r, c));
      }
    }
  }

  void launch(const EmbedBackward& k) override {
    for (std::size_t r = 0; r < k.d_output.rows; ++r) {
      const std::int32_t index = k.indices.elements<std::int32_t>()[r];
      for (std::size_t c = 0; index >= 0 && c < k.d_output.cols; ++c) {
        increase(k.d_table, static_cast<std::size_t>(index) * k.d_table.cols + c, get(k.d_output, r, c));
      }
    }
  }

  void launch(const LayerNorm& k) override {
    const std::size_t cols = k.input.cols;
    const auto count = static_cast<double>(cols);
    for (std::size_t r = 0; r < k.input.rows; ++r) {
      const double mean =
          k.rms ? 0 : sum_over(cols, [&](std::size_t c) { return get(k.input, r, c); }) / count;
      const double variance =
          sum_over(cols, [&](std::size_t c) { return std::pow(get(k.input, r, c) - mean, 2); }) / count;
      const double scale = 1 / std::sqrt(variance + k.epsilon);
      for (std::size_t c = 0; c < cols; ++c) {
        set(k.output, r, c, (get(k.input, r, c) - mean) * scale * get(k.weight, c) + get(k.bias, c));
      }
      set(k.statistics, 2 * r, mean);
      set(k.statistics, 2 * r + 1, scale);
    }
  }

  void launch(const LayerNormBackward& k) override {
    const std::size_t cols = k.input.cols;
    const auto count = static_cast<double>(cols);
    for (std::size_t r = 0; r < k.input.rows; ++r) {
      const double scale = get(k.statistics, 2 * r + 1);
      const auto normal = [&](std::size_t c) {
        return (get(k.input, r, c) - get(k.statistics, 2 * r)) * scale;
      };
      const auto d_normal = [&](std::size_t c) { return get(k.d_output, r, c) * get(k.weight, c); };
      const double mean = k.rms ? 0 : sum_over(cols, d_normal) / count;
      const double projection =
          sum_over(cols, [&](std::size_t c) { return d_normal(c) * normal(c); }) / count;
      for (std::size_t c = 0; c < cols; ++c) {
        set(k.d_input, r, c, (d_normal(c) - mean - normal(c) * projection) * scale + get(k.d_residual, r, c));
        increase(k.d_weight, c, get(k.d_output, r, c) * normal(c));
        increase(k.d_bias, c, get(k.d_output, r, c));
      }
    }
  }

  void launch(const Linear& k) override {
    for (std::size_t r = 0; r < k.output.rows; ++r) {
      for (std::size_t n = 0; n < k.output.cols; ++n) {
        const double sum =
            get(k.bias, n) + get(k.residual, r, n) +
            sum_over(k.input.cols, [&](std::size_t c) { return get(k.input, r, c) * get(k.weight, n, c); });
        set(k.pre_gelu, r, n, sum);
        set(k.output, r, n, k.pre_gelu.present() ? plain_gelu(sum) : sum);
      }
    }
  }

  void launch(const LinearBackward& k) override {
    const std::size_t rows = k.input.rows;
    for (std::size_t n = 0; n < k.weight.rows; ++n) {
      increase(k.d_bias, n, sum_over(rows, [&](std::size_t r) { return get(k.d_output, r, n); }));
      for (std::size_t c = 0; c < k.weight.cols; ++c) {
        increase(k.d_weight, n * k.weight.cols + c,
                 sum_over(rows, [&](std::size_t r) { return get(k.d_output, r, n) * get(k.input, r, c); }));
      }
    }
    for (std::size_t r = 0; r < rows; ++r) {
      for (std::size_t c = 0; c < k.weight.cols; ++c) {
        const double slope = k.input_pre_gelu.present() ? plain_gelu_slope(get(k.input_pre_gelu, r, c)) : 1;
        set(k.d_input, r, c, slope * sum_over(k.weight.rows, [&](std::size_t n) {
                               return get(k.d_output, r, n) * get(k.weight, n, c);
                             }));
      }
    }
  }

  void launch(const Attention& k) override {
    for (std::size_t index = 0; index < k.statistics.size(); ++index) {
      const PlainQuery q{k.shape, k.qkv, index};
      set(k.statistics, index, q.log_sum);
      for (std::size_t c = 0; c < k.shape.head_width; ++c) {
        set(k.output, q.row, q.query + c, sum_over(q.weights.size(), [&](std::size_t i) {
              return q.weights[i] * get(k.qkv, q.first_row + i, q.value + c);
            }));
      }
    }
  }

  void launch(const AttentionBackward& k) override {
    std::vector<double> d_qkv(k.qkv.size());
    for (std::size_t index = 0; index < k.statistics.size(); ++index) {
      const PlainQuery q{k.shape, k.qkv, index};
      const auto d_weight = [&](std::size_t i) {
        return sum_over(k.shape.head_width, [&](std::size_t c) {
          return get(k.d_output, q.row, q.query + c) * get(k.qkv, q.first_row + i, q.value + c);
        });
      };
      const double mean =
          sum_over(q.weights.size(), [&](std::size_t i) { return q.weights[i] * d_weight(i); });
      for (std::size_t i = 0; i < q.weights.size(); ++i) {
        const std::size_t other = q.first_row + i;
        const double d_score = q.weights[i] * (d_weight(i) - mean) * q.scale;
        for (std::size_t c = 0; c < k.shape.head_width; ++c) {
          d_qkv[q.row * k.qkv.cols + q.query + c] += d_score * get(k.qkv, other, q.key + c);
          d_qkv[other * k.qkv.cols + q.key + c] += d_score * get(k.qkv, q.row, q.query + c);
          d_qkv[other * k.qkv.cols + q.value + c] += q.weights[i] * get(k.d_output, q.row, q.query + c);
        }
      }
    }
    for (std::size_t i = 0; i < d_qkv.size(); ++i) set(k.d_qkv, i, d_qkv[i]);
  }

  void launch(const CrossEntropy& k) override {
    for (std::size_t r = 0; r < k.logits.rows; ++r) {
      const std::int32_t target = k.targets.elements<std::int32_t>()[r];
      std::vector<double> gradient;
      set(k.losses, r, 0);
      if (target >= 0) {
        const auto answer = static_cast<std::size_t>(target);
        for (std::size_t c = 0; c < k.classes; ++c) gradient.push_back(get(k.logits, r, c));
        set(k.losses, r, plain_softmax(gradient) - get(k.logits, r, answer));
        gradient[answer] -= 1;
      }
      gradient.resize(k.logits.cols);
      const double scale = k.gradient_scale * (k.row_scales.present() ? get(k.row_scales, r) : 1);
      for (std::size_t c = 0; c < k.logits.cols; ++c) set(k.d_logits, r, c, scale * gradient[c]);
    }
  }

  void launch(const AdamW& k) override {
    const double norm = std::sqrt(get(k.squared_norm, 0));
    const auto step = static_cast<double>(k.step);
    for (std::size_t i = 0; std::isfinite(norm) && i < k.weights.size(); ++i) {
      const double gradient = get(k.gradients, i) * std::min(1.0, k.clip_norm / (norm + 1e-6));
      const double first = k.beta1 * get(k.first_moment, i) + (1 - k.beta1) * gradient;
      const double second = k.beta2 * get(k.second_moment, i) + (1 - k.beta2) * gradient * gradient;
      const double change = first / (1 - std::pow(k.beta1, step)) /
                            (std::sqrt(second / (1 - std::pow(k.beta2, step))) + k.epsilon);
      set(k.first_moment, i, first);
      set(k.second_moment, i, second);
      increase(k.weights, i, -k.learning_rate * (k.weight_decay * get(k.weights, i) + change));
      set(k.rounded, i, get(k.weights, i));
    }
  }

  void launch(const CopyColumns& k) override {
    for (std::size_t r = 0; r < k.input.rows; ++r) {
      for (std::size_t c = 0; c < k.count; ++c)
        set(k.output, r, k.first_output + c, get(k.input, r, k.first_input + c));
    }
  }

  void launch(const SwiGlu& k) override {
    for (std::size_t r = 0; r < k.output.rows; ++r) {
      for (std::size_t c = 0; c < k.output.cols; ++c) {
        set(k.output, r, c, plain_silu(get(k.input, r, c)) * get(k.input, r, k.output.cols + c));
      }
    }
  }

  void launch(const SwiGluBackward& k) override {
    const std::size_t cols = k.d_output.cols;
    for (std::size_t r = 0; r < k.d_output.rows; ++r) {
      for (std::size_t c = 0; c < cols; ++c) {
        const double gate = get(k.input, r, c);
        const double slope = (plain_silu(gate + 1e-6) - plain_silu(gate - 1e-6)) / 2e-6;
        set(k.d_input, r, c, get(k.d_output, r, c) * slope * get(k.input, r, cols + c));
        set(k.d_input, r, cols + c, get(k.d_output, r, c) * plain_silu(gate));
      }
    }
  }

  void launch(const Rotate& k) override {
    for (std::size_t r = 0; r < k.qkv.rows; ++r) {
      std::vector<double> sums(k.qkv.cols);
      for_each_rotary_term(k.rotation, r, [&](std::size_t whole, std::size_t grouped, double factor) {
        sums[whole] += factor * get(k.grouped, r, grouped);
      });
      for (std::size_t c = 0; c < sums.size(); ++c) set(k.qkv, r, c, sums[c]);
    }
  }

  void launch(const RotateBackward& k) override {
    for (std::size_t r = 0; r < k.d_qkv.rows; ++r) {
      std::vector<double> sums(k.d_grouped.cols);
      for_each_rotary_term(k.rotation, r, [&](std::size_t whole, std::size_t grouped, double factor) {
        sums[grouped] += factor * get(k.d_qkv, r, whole);
      });
      for (std::size_t c = 0; c < sums.size(); ++c) set(k.d_grouped, r, c, sums[c]);
    }
  }

  void launch(const FillCache& k) override {
    const std::size_t width = k.shape.width();
    for (std::size_t r = 0; r < k.qkv.rows; ++r) {
      const std::int32_t position = k.positions.elements<std::int32_t>()[r];
      // Backward, so that the first head of each group is the one that stays.
      for (std::size_t c = width; position >= 0 && c-- > 0;) {
        const std::size_t to = cached_row(k.shape, k.cache, r, c / k.shape.head_width, position);
        set(k.cache.keys, to, c % k.shape.head_width, get(k.qkv, r, width + c));
        set(k.cache.values, to, c % k.shape.head_width, get(k.qkv, r, 2 * width + c));
      }
    }
  }

  void launch(const CachedAttention& k) override {
    const std::size_t cols = k.shape.head_width;
    for (std::size_t index = 0; index < k.qkv.rows * k.shape.heads; ++index) {
      const std::size_t r = index / k.shape.heads;
      const std::size_t head = index % k.shape.heads;
      const std::size_t first = cached_row(k.shape, k.cache, r, head, 0);
      std::vector<double> weights(static_cast<std::size_t>(k.positions.elements<std::int32_t>()[r]) + 1);
      for (std::size_t i = 0; i < weights.size(); ++i) {
        weights[i] = sum_over(cols,
                              [&](std::size_t c) {
                                return get(k.qkv, r, head * cols + c) * get(k.cache.keys, first + i, c);
                              }) /
                     std::sqrt(static_cast<double>(cols));
      }
      if (!weights.empty()) plain_softmax(weights);
      for (std::size_t c = 0; c < cols; ++c) {
        set(k.output, r, head * cols + c, sum_over(weights.size(), [&](std::size_t i) {
              return weights[i] * get(k.cache.values, first + i, c);
            }));
      }
    }
  }
};

}  // namespace

std::unique_ptr<compute::Device> make_plain_device() { return std::make_unique<PlainDevice>(); }

}  // namespace troupe::testing
