#include "inference/batcher.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cstring>

namespace troupe::train {
namespace {

static_assert(most_alternatives == compute::most_alternatives);

GeneratedToken generated_token(const compute::SampleResult& result, std::size_t alternatives) {
  GeneratedToken token{static_cast<std::int32_t>(result.chosen.token), result.chosen.log_probability};
  token.alternatives.reserve(alternatives);
  for (const compute::ScoredToken& other : std::span{result.alternatives}.first(alternatives))
    token.alternatives.push_back({static_cast<std::int32_t>(other.token), other.log_probability});
  return token;
}

}  // namespace

Batcher::Batcher(PassRunner& runner, RequestRules rules, const PassBounds& bounds, std::size_t pages)
    : runner_{runner}, rules_{std::move(rules)}, bounds_{bounds}, state_{PageAllocator{pages}} {}

RequestId Batcher::submit(GenerationRequest request) {
  rules_.check(request);
  const RequestId id = ++last_id_;
  // An earlier run, with a larger cache, may have got further than this one could.
  const bool has_filled_cache = !request.past_context && request.prompt.size() <= cache_tokens() &&
                                request.prompt.size() + request.resumed.size() > cache_tokens();
  if (request.resumed.size() >= request.max_tokens || has_filled_cache) {
    finished_at_once_.push_back(id);
    return id;
  }
  std::vector<std::int32_t> tokens = std::move(request.prompt);
  tokens.insert(tokens.end(), request.resumed.begin(), request.resumed.end());
  enqueue(id, std::move(tokens), rules_.adapter_number(request.adapter));

  Request added{.random = std::mt19937_64{request.seed}, .generated = request.resumed.size()};
  added.random.discard(added.generated);
  if (rules_.tokenizer) {
    TextStream& text = added.text.emplace(*rules_.tokenizer, request);
    for (const std::int32_t token : request.resumed) static_cast<void>(text.add(token));
  }
  added.params = std::move(request);
  requests_.emplace(id, std::move(added));
  return id;
}

void Batcher::enqueue(RequestId id, std::vector<std::int32_t> tokens, std::uint32_t adapter) {
  if (tokens.size() > rules_.context)
    tokens.erase(tokens.begin(), tokens.end() - static_cast<std::ptrdiff_t>(rules_.context));
  if (tokens.size() > cache_tokens()) {
    throw InvalidArgument{fmt::format("the prompt has {} tokens, and the key-value cache has room for {}",
                                      tokens.size(), cache_tokens())};
  }
  state_.waiting.push_back({id, std::move(tokens), adapter});
}

void Batcher::cancel(RequestId id) {
  std::erase(finished_at_once_, id);
  if (requests_.erase(id) != 0) remove_sequence(state_, id);
}

void Batcher::clear(std::optional<std::size_t> pages) {
  state_ = {PageAllocator{pages.value_or(state_.pages.size())}};
  requests_.clear();
  finished_at_once_.clear();
}

EngineStats Batcher::stats() const {
  EngineStats stats = totals_;
  stats.running = state_.running.size();
  stats.waiting = state_.waiting.size();
  stats.pages = state_.pages.size();
  stats.used_pages = stats.pages - state_.pages.available();
  return stats;
}

std::pair<InferencePass, std::vector<ScheduledSequence*>> Batcher::next_pass() {
  ScheduledPass scheduled = schedule(std::move(state_), bounds_);
  state_ = std::move(scheduled.state);
  totals_.preemptions += scheduled.preempted;
  InferencePass pass;
  std::vector<ScheduledSequence*> with_outputs;
  for (std::size_t index = 0; index < scheduled.chunks.size(); ++index) {
    ScheduledSequence& sequence = state_.running[index];
    for (std::size_t at = sequence.computed - scheduled.chunks[index]; at < sequence.computed; ++at) {
      pass.tokens.push_back(sequence.tokens[at]);
      pass.positions.push_back(static_cast<std::int32_t>(at));
    }
    pass.offsets.push_back(static_cast<std::int32_t>(pass.tokens.size()));
    pass.pages.push_back(sequence.pages);
    pass.adapters.push_back(sequence.adapter);
    if (sequence.computed < sequence.tokens.size()) continue;
    pass.output_rows.push_back(pass.offsets.back() - 1);
    with_outputs.push_back(&sequence);
  }
  return {std::move(pass), std::move(with_outputs)};
}

compute::SampleSettings Batcher::next_settings(Request& request) {
  const GenerationRequest& params = request.params;
  // Within these bounds a logit divided by the temperature is a finite float.
  const auto temperature =
      static_cast<float>(params.temperature == 0 ? 0 : std::clamp(params.temperature, 1e-20, 1e20));
  return {.temperature = temperature,
          .top_k = static_cast<float>(std::min<std::size_t>(params.top_k, std::size_t{1} << 24U)),
          .top_p = static_cast<float>(params.top_p),
          .draw = static_cast<float>(request.random() >> 40U) * 0x1p-24F,
          .reported_temperature = params.tempered_log_probabilities && temperature != 0 ? temperature : 1,
          .alternatives = static_cast<float>(params.alternatives)};
}

Completion Batcher::add_token(Request& request, ScheduledSequence& sequence,
                              const compute::SampleResult& result) {
  if (result.chosen.token < 0) {
    return {.finish = FinishReason::Failed,
            .error = "the model's output is not finite, so its weights are damaged or its training diverged"};
  }
  if (!request.cached_tokens) {
    request.cached_tokens = sequence.reused;
    totals_.prompt_tokens += sequence.tokens.size();
    totals_.cached_tokens += sequence.reused;
  }
  const GenerationRequest& params = request.params;
  Completion added{.tokens = {generated_token(result, std::min(params.alternatives, rules_.vocabulary))},
                   .cached_tokens = *request.cached_tokens};
  const std::int32_t token = added.tokens.front().token;
  sequence.tokens.push_back(token);
  ++request.generated;
  ++totals_.generated_tokens;

  const bool ends = !params.ignore_end_tokens && (std::ranges::count(rules_.end_tokens, token) != 0 ||
                                                  std::ranges::count(params.stop_tokens, token) != 0);
  const bool slides = params.past_context && cache_tokens() >= rules_.context;
  const bool is_full = !slides && sequence.tokens.size() > std::min(rules_.context, cache_tokens());
  if (ends) {
    added.finish = FinishReason::EndToken;
  } else if (request.generated == params.max_tokens || (is_full && !params.past_context)) {
    added.finish = FinishReason::Length;
  } else if (is_full) {
    return {.finish = FinishReason::Failed,
            .error = fmt::format("the text has outgrown the key-value cache, which has room for {} tokens",
                                 cache_tokens()),
            .request_at_fault = true};
  }
  if (!request.text) return added;
  if (!ends) added.text = request.text->add(token);
  if (added.finish) added.text += request.text->finish();
  if (request.text->stopped()) added.finish = FinishReason::StopString;
  return added;
}

std::vector<RequestProgress> Batcher::run_pass() {
  auto [pass, sequences] = next_pass();
  for (const ScheduledSequence* sequence : sequences) {
    const auto settings = std::bit_cast<std::array<float, compute::sample_settings_cols>>(
        next_settings(requests_.at(sequence->id)));
    pass.sample_settings.insert(pass.sample_settings.end(), settings.begin(), settings.end());
  }
  std::span<const float> results = runner_.run(pass);

  std::vector<RequestProgress> progress;
  std::vector<ScheduledSequence> past_context;
  for (ScheduledSequence* sequence : sequences) {
    compute::SampleResult result{};
    std::memcpy(static_cast<void*>(&result), results.data(), sizeof result);
    results = results.subspan(compute::sample_result_cols);
    progress.push_back({sequence->id, add_token(requests_.at(sequence->id), *sequence, result)});
    if (!progress.back().added.finish && sequence->tokens.size() > rules_.context)
      past_context.push_back(*sequence);
  }
  for (const auto& [id, added] : progress) {
    if (added.finish) cancel(id);
  }
  // Every position changes, so the latest part is a new sequence.
  for (ScheduledSequence& sequence : past_context) {
    remove_sequence(state_, sequence.id);
    enqueue(sequence.id, std::move(sequence.tokens), sequence.adapter);
  }
  return progress;
}

std::vector<RequestProgress> Batcher::step() try {
  std::vector<RequestProgress> progress = run_pass();
  for (const RequestId id : std::exchange(finished_at_once_, {}))
    progress.push_back({id, {.finish = FinishReason::Length}});
  return progress;
} catch (...) {
  clear();  // The pages may not hold what the scheduler has published.
  throw;
}

std::vector<Completion> Batcher::complete(std::vector<GenerationRequest> requests,
                                          const OnProgress& on_progress,
                                          const std::function<bool(bool)>& should_continue) try {
  const RequestId first = last_id_ + 1;
  for (GenerationRequest& request : requests) submit(std::move(request));
  std::vector<Completion> completions(requests.size());
  while (should_continue(!idle())) {
    for (const auto& [id, added] : step()) {
      added.throw_if_failed();
      completions[id - first].append(added);
      if (on_progress) on_progress(id - first, added);
    }
  }
  return completions;
} catch (...) {
  clear();
  throw;
}

std::vector<std::vector<float>> Batcher::next_logits(
    const std::vector<std::vector<std::int32_t>>& prompts) try {
  for (std::size_t index = 0; index < prompts.size(); ++index) enqueue(index, prompts[index], 0);
  std::vector<std::vector<float>> rows(prompts.size());
  while (!state_.running.empty() || !state_.waiting.empty()) {
    auto [pass, sequences] = next_pass();
    pass.wants_logits = true;
    const std::span<const float> logits = runner_.run(pass);
    std::vector<RequestId> done(sequences.size());
    std::ranges::transform(sequences, done.begin(), &ScheduledSequence::id);
    for (std::size_t row = 0; row < done.size(); ++row) {
      const auto own = logits.subspan(row * rules_.vocabulary, rules_.vocabulary);
      rows[done[row]].assign(own.begin(), own.end());
      remove_sequence(state_, done[row]);
    }
  }
  return rows;
} catch (...) {
  clear();
  throw;
}

}  // namespace troupe::train
