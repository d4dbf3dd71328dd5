#include <troupe/compute/ops/sample.hpp>

#include "compute/twins.hpp"

#include <numeric>

namespace troupe::testing {
namespace {

/// `order` has the tokens, the likeliest first.
std::size_t plain_draw(std::vector<double> logits, const std::vector<std::size_t>& order,
                       const SampleSettings& settings) {
  if (settings.temperature == 0) return order[0];
  for (double& logit : logits) logit /= settings.temperature;
  plain_softmax(logits);
  const auto top_k = static_cast<std::size_t>(settings.top_k);
  const std::size_t most = top_k == 0 ? order.size() : std::min(top_k, order.size());
  const double total = sum_over(most, [&](std::size_t i) { return logits[order[i]]; });
  std::vector<double> kept(order.size());
  double held = 0;
  for (std::size_t i = 0; i < most && (i == 0 || held < settings.top_p * total); ++i) {
    kept[order[i]] = logits[order[i]];
    held += kept[order[i]];
  }
  std::partial_sum(kept.begin(), kept.end(), kept.begin());
  return static_cast<std::size_t>(std::ranges::upper_bound(kept, settings.draw * held) - kept.begin());
}

void run_twin(const Sample& k) {
  for (std::size_t r = 0; r < k.logits.rows; ++r) {
    const SampleSettings& settings = static_cast<const SampleSettings*>(k.settings.data)[r];
    SampleResult& result = static_cast<SampleResult*>(k.results.data)[r];
    result = {};
    std::vector<double> logits(k.classes);
    for (std::size_t c = 0; c < k.classes; ++c) logits[c] = get(k.logits, r, c);
    if (!std::ranges::all_of(logits, [](double logit) { return std::isfinite(logit); })) {
      result.chosen.token = -1;
      continue;
    }
    std::vector<std::size_t> order(k.classes);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](std::size_t token) { return std::pair{-logits[token], token}; });
    std::vector<double> tempered = logits;
    for (double& logit : tempered) logit /= settings.reported_temperature;
    const double log_sum = plain_softmax(tempered);
    const auto scored = [&](std::size_t token) {
      return ScoredToken{static_cast<float>(token),
                         static_cast<float>(logits[token] / settings.reported_temperature - log_sum)};
    };
    result.chosen = scored(plain_draw(logits, order, settings));
    order.resize(std::min(k.classes, static_cast<std::size_t>(settings.alternatives)));
    std::ranges::transform(order, std::begin(result.alternatives), scored);
  }
}

}  // namespace

void try_sample(Trial& trial, std::size_t rows, std::size_t classes) {
  constexpr std::array choices{
      SampleSettings{0, 0, 1, 0, 1, 3},        SampleSettings{1, 0, 1, 0, 1, 0},
      SampleSettings{0.7F, 5, 1, 0, 0.7F, 20}, SampleSettings{1.3F, 0, 0.8F, 0, 1, 1},
      SampleSettings{1, 9, 0.6F, 0, 1, 0},     SampleSettings{2, 1e6F, 1e-9F, 0, 1, 0}};
  std::vector<float> settings;
  std::vector<float> logits;
  std::mt19937 random{7};
  for (std::size_t row = 0; row < rows; ++row) {
    const SampleSettings& choice = choices.at(row % choices.size());
    const float draw = row == 1 ? 0 : std::uniform_real_distribution<float>{}(random);
    settings.insert(settings.end(), {choice.temperature, choice.top_k, choice.top_p, draw,
                                     choice.reported_temperature, choice.alternatives});
    // Eighths are exact in bf16, and give many ties.
    for (std::size_t col = 0; col < classes; ++col)
      logits.push_back(static_cast<float>(random() % 64) / 8 - 5);
    if (row == 7 || row == 8) logits.back() = row == 7 ? NAN : -INFINITY;
    logits.insert(logits.end(), 3, row % 2 == 0 ? NAN : 99);
  }
  const Sample sample{trial.opaque(rows, classes + 3, logits),
                      trial.upload(DType::F32, rows, sample_settings_cols, settings),
                      trial.uniform(DType::F32, rows, sample_result_cols), classes};
  trial.device().run(sample);
  // Alone, a log-probability is held to a tolerance of its own size.
  trial.device().run(CopyColumns{sample.results, 1, trial.uniform(DType::F32, rows, 1), 0, 1});
}

void add_sample_twins(Twins& twins) {
  twins.add<Sample>(run_twin);
  twins.add_scenario(
      "sample", [](Trial& trial, const TrialSizes& sizes) { try_sample(trial, sizes.rows, sizes.cols); });
}

}  // namespace troupe::testing
