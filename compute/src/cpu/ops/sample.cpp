#include <troupe/compute/ops/sample.hpp>

#include "cpu/cpu_ops.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <tuple>

namespace troupe::compute {
namespace {

/// Samples one row. Token ids are held as floats, which is exact, so that they can share the scratch memory.
class RowSampler {
 public:
  /// `scratch` holds twice as many floats as there are logits.
  RowSampler(const VectorMath& math, std::span<const float> logits, std::span<float> scratch)
      : math_{math},
        logits_{logits},
        weights_{scratch.first(logits.size())},
        tokens_{scratch.subspan(logits.size(), logits.size())},
        max_logit_{math.maximum(logits.data(), logits.size())} {}

  [[nodiscard]] SampleResult sample(const SampleSettings& settings) const {
    SampleResult result{};
    if (!std::isfinite(math_.sum(logits_.data(), logits_.size()))) {
      result.chosen.token = -1;
      return result;
    }
    compute_weights(settings.reported_temperature);
    const auto log_total = static_cast<float>(std::log(sum_of(weights_)));
    const auto scored = [&](std::size_t token) {
      return ScoredToken{static_cast<float>(token),
                         (logits_[token] - max_logit_) / settings.reported_temperature - log_total};
    };
    const auto wanted = std::min(static_cast<std::size_t>(settings.alternatives), most_alternatives);
    std::ranges::transform(likeliest(wanted, 0), std::begin(result.alternatives),
                           [&](float token) { return scored(static_cast<std::size_t>(token)); });
    if (settings.temperature == 0) {
      result.chosen =
          scored(static_cast<std::size_t>(std::ranges::find(logits_, max_logit_) - logits_.begin()));
      return result;
    }
    if (settings.temperature != settings.reported_temperature) compute_weights(settings.temperature);
    if (settings.top_k != 0 || settings.top_p < 1) apply_top_k_and_top_p(settings);
    result.chosen = scored(token_at(settings.draw * sum_of(weights_)));
    return result;
  }

 private:
  /// Weights are summed in blocks, and the blocks in double precision.
  static constexpr std::size_t block = 256;

  void compute_weights(float temperature) const {
    const float inverse = 1 / temperature;
    math_.scale(logits_.data(), inverse, weights_.data(), weights_.size());
    math_.exponentials(weights_.data(), max_logit_ * inverse, weights_.data(), weights_.size());
  }

  [[nodiscard]] double sum_of(std::span<const float> weights) const {
    double total = 0;
    for (std::size_t first = 0; first < weights.size(); first += block)
      total += math_.sum(&weights[first], std::min(block, weights.size() - first));
    return total;
  }

  [[nodiscard]] bool is_likelier(std::size_t one, std::size_t other) const {
    return std::tie(logits_[other], one) < std::tie(logits_[one], other);
  }

  /// Up to `count` tokens, the likeliest first, among those that weigh at least `least`.
  [[nodiscard]] std::span<const float> likeliest(std::size_t count, float least) const {
    std::size_t found = 0;
    for (std::size_t token = 0; token < weights_.size() && count != 0; ++token) {
      if (weights_[token] >= least) tokens_[found++] = static_cast<float>(token);
    }
    const std::span<float> best = tokens_.first(std::min(count, found));
    std::ranges::partial_sort(tokens_.first(found), best.end(), [this](float one, float other) {
      return is_likelier(static_cast<std::size_t>(one), static_cast<std::size_t>(other));
    });
    return best;
  }

  /// Zeroes the weights that top-k and top-p leave out.
  void apply_top_k_and_top_p(const SampleSettings& settings) const {
    const auto weight_of = [this](float token) { return weights_[static_cast<std::size_t>(token)]; };
    const auto size = static_cast<float>(weights_.size());
    double total = 0;
    std::span<const float> candidates;
    if (settings.top_k != 0 && settings.top_k < size) {
      candidates = likeliest(static_cast<std::size_t>(settings.top_k), 0.0F);
      for (const float token : candidates) total += weight_of(token);
    } else {
      // Tokens below this weight hold less than 1 - top_p together, so none of them is needed.
      total = sum_of(weights_);
      candidates = likeliest(weights_.size(), static_cast<float>((1 - settings.top_p) * total / size / 2));
    }
    std::size_t last = 0;
    double held = weight_of(candidates[0]);
    while (last + 1 < candidates.size() && held < settings.top_p * total)
      held += weight_of(candidates[++last]);
    const auto least_kept = static_cast<std::size_t>(candidates[last]);
    for (std::size_t token = 0; token < weights_.size(); ++token) {
      if (is_likelier(least_kept, token)) weights_[token] = 0;
    }
  }

  /// The first token at which the weights add up to more than `drawn`. It never has the weight 0.
  [[nodiscard]] std::size_t token_at(double drawn) const {
    std::size_t token = 0;
    for (; token + block < weights_.size(); token += block) {
      const double sum = sum_of(weights_.subspan(token, block));
      if (sum > drawn) break;
      drawn -= sum;
    }
    for (; token < weights_.size(); ++token) {
      if (weights_[token] > drawn) return token;
      drawn -= weights_[token];
    }
    while (weights_[token - 1] == 0) --token;  // Rounding has left a little over.
    return token - 1;
  }

  const VectorMath& math_;
  std::span<const float> logits_;
  std::span<float> weights_;
  std::span<float> tokens_;
  float max_logit_;
};

void run_on_cpu(CpuContext& cpu, const Sample& op) {
  const std::span<float> scratch = cpu.scratch.take(2 * op.classes * cpu.threads);
  cpu.parallel_for_dynamic(op.logits.rows, [&](std::size_t thread, std::size_t row) {
    SampleSettings settings;
    std::memcpy(static_cast<void*>(&settings), row_of(op.settings, row), sizeof settings);
    const RowSampler sampler{
        *cpu.math, {row_of(op.logits, row), op.classes}, scratch.subspan(2 * op.classes * thread)};
    const SampleResult result = sampler.sample(settings);
    std::memcpy(row_of(op.results, row), &result, sizeof result);
  });
}

}  // namespace

void add_sample_ops(CpuOps& ops) {
  ops.add_in_f32<Sample>(run_on_cpu, [](Sample& op) { return Operands{{&op.logits}, {}}; });
}

}  // namespace troupe::compute
