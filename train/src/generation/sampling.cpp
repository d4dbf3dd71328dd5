#include "generation/sampling.hpp"

#include <troupe/runtime/error.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace troupe::train {
namespace {

/// Zeroes the weights outside the `top_k` largest, and then outside the fewest that hold `top_p` of those.
void keep_likeliest(std::vector<double>& weights, const SamplingOptions& options) {
  std::vector<std::size_t> order(weights.size());
  std::iota(order.begin(), order.end(), 0);
  const auto less_likely = [&](std::size_t a, std::size_t b) {
    return std::tie(weights[a], b) < std::tie(weights[b], a);
  };
  const std::size_t most = options.top_k == 0 ? order.size() : std::min(options.top_k, order.size());
  // A heap gives the likeliest one by one, and few are usually needed. They gather at the back of `order`.
  std::ranges::make_heap(order, less_likely);
  std::size_t popped = 0;
  const auto likeliest = [&](std::size_t place) {
    for (; popped <= place; ++popped)
      std::ranges::pop_heap(std::span{order}.first(order.size() - popped), less_likely);
    return weights[order[order.size() - 1 - place]];
  };
  double total = 0;
  for (std::size_t i = 0; i < most; ++i) total += most == order.size() ? weights[i] : likeliest(i);
  std::size_t kept = 0;
  for (double held = 0; kept < most && (kept == 0 || held < options.top_p * total); ++kept)
    held += likeliest(kept);
  for (const std::size_t token : std::span{order}.first(order.size() - kept)) weights[token] = 0;
}

/// One prompt and what has been added to it.
struct GrowingText {
  std::vector<std::int32_t> tokens;
  std::mt19937_64 random;
  bool ended = false;
};

/// What the model is shown when it must start afresh.
Texts latest_parts(const std::vector<GrowingText>& texts, std::size_t context) {
  Texts parts;
  parts.reserve(texts.size());
  for (const GrowingText& text : texts) {
    const auto part = std::span{text.tokens}.last(text.ended ? 1 : std::min(text.tokens.size(), context));
    parts.emplace_back(part.begin(), part.end());
  }
  return parts;
}

}  // namespace

void check_sampling(const SamplingOptions& options) {
  if (!std::isfinite(options.temperature) || options.temperature < 0) {
    throw InvalidArgument{
        fmt::format("the temperature is {}; it must be finite, and at least 0", options.temperature)};
  }
  if (std::isnan(options.top_p) || options.top_p <= 0 || options.top_p > 1) {
    throw InvalidArgument{fmt::format("top-p is {}; it must be above 0, and at most 1", options.top_p)};
  }
}

std::int32_t sample_token(std::span<const float> logits, const SamplingOptions& options,
                          std::mt19937_64& random) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
    throw InvalidData{
        "the model's output is not finite, so its weights are damaged or its training diverged"};
  }
  const auto best = std::ranges::max_element(logits);
  if (options.temperature == 0) return static_cast<std::int32_t>(best - logits.begin());
  std::vector<double> weights(logits.size());
  std::ranges::transform(logits, weights.begin(),
                         [&](float logit) { return std::exp((logit - *best) / options.temperature); });
  if (options.top_k != 0 || options.top_p < 1) keep_likeliest(weights, options);
  std::partial_sum(weights.begin(), weights.end(), weights.begin());
  const double drawn = static_cast<double>(random() >> 11U) * 0x1p-53 * weights.back();
  return static_cast<std::int32_t>(std::upper_bound(weights.begin(), weights.end() - 1, drawn) -
                                   weights.begin());
}

Texts continue_texts(Predictor& model, const Texts& prompts, const SamplingOptions& options,
                     const Continuation& how) {
  std::vector<GrowingText> texts;
  texts.reserve(prompts.size());
  std::size_t longest = 0;
  for (const auto& prompt : prompts) {
    texts.push_back({prompt, std::mt19937_64{options.seed + how.first_prompt + texts.size()}});
    longest = std::max(longest, prompt.size());
  }
  Texts made(prompts.size());
  std::vector<std::int32_t> newest(prompts.size());
  std::size_t room = 0;
  for (std::size_t step = 0; step < options.max_tokens; ++step) {
    if (!how.lockstep && std::ranges::all_of(texts, &GrowingText::ended)) break;
    const bool fits = step > 0 && std::ranges::all_of(texts, [&](const GrowingText& text) {
                        return text.ended || text.tokens.size() <= room;
                      });
    // Room doubles as it runs out, so a generous `max_tokens` costs no memory until it is used.
    constexpr std::size_t least_growth = 1024;
    const std::size_t length = longest + step;
    if (!fits)
      room =
          std::min(how.context, length + std::min(options.max_tokens - step, std::max(length, least_growth)));
    const std::span<const float> logits =
        fits ? model.extend(newest) : model.start(latest_parts(texts, how.context), room);

    for (std::size_t index = 0; index < texts.size(); ++index) {
      GrowingText& text = texts[index];
      if (text.ended) continue;
      const std::size_t vocabulary = logits.size() / texts.size();
      const std::int32_t token =
          sample_token(logits.subspan(index * vocabulary, vocabulary), options, text.random);
      text.tokens.push_back(token);
      made[index].push_back(token);
      text.ended = std::ranges::count(how.end_tokens, token) != 0;
      newest[index] = text.ended ? -1 : token;
      if (options.on_token) options.on_token(token);
      if (options.on_prompt_token) options.on_prompt_token(how.first_prompt + index, token);
    }
  }
  return made;
}

}  // namespace troupe::train
