#pragma once

#include <troupe/compute/ops/sample.hpp>

#include "inference/inference_pass.hpp"
#include "inference/request_rules.hpp"
#include "inference/scheduler.hpp"
#include "inference/text_stream.hpp"

#include <functional>
#include <map>
#include <random>

namespace troupe::train {

/// Continuous batching, which every engine uses. It keeps the requests, has the scheduler choose each pass,
/// and turns the runner's results into their progress. Its methods are those of InferenceEngine.
class Batcher {
 public:
  /// `runner` must outlive this. Its cache has that many pages.
  Batcher(PassRunner& runner, RequestRules rules, const PassBounds& bounds, std::size_t pages);

  [[nodiscard]] const RequestRules& rules() const { return rules_; }

  RequestId submit(GenerationRequest request);
  void cancel(RequestId id);
  /// It makes a pass even when it is idle, as ranks that share their weights must.
  std::vector<RequestProgress> step();
  [[nodiscard]] bool idle() const { return requests_.empty() && finished_at_once_.empty(); }
  [[nodiscard]] EngineStats stats() const;

  /// Cancels every request and forgets what the cache holds, as new weights require. Give `pages` if the
  /// runner has a new cache.
  void clear(std::optional<std::size_t> pages = std::nullopt);

  using OnProgress = std::function<void(std::size_t index, const Completion& added)>;
  /// These two are for an idle batcher, and leave it idle even if they throw. This runs some requests to
  /// their ends, and throws if one fails. It goes on for as long as `should_continue(!idle())` says.
  std::vector<Completion> complete(std::vector<GenerationRequest> requests,
                                   const OnProgress& on_progress = {},
                                   const std::function<bool(bool)>& should_continue = std::identity{});
  /// For each prompt, the logits of the token after it. The prompts have been checked.
  [[nodiscard]] std::vector<std::vector<float>> next_logits(
      const std::vector<std::vector<std::int32_t>>& prompts);

 private:
  struct Request {
    GenerationRequest params;
    std::mt19937_64 random;
    std::optional<TextStream> text;
    std::size_t generated = 0;
    std::optional<std::size_t> cached_tokens;  ///< Known once it has run.
  };

  [[nodiscard]] std::size_t cache_tokens() const { return state_.pages.size() * page_tokens; }
  void enqueue(RequestId id, std::vector<std::int32_t> tokens, std::uint32_t adapter);
  /// Also returns the sequences that get an output, in the order of their rows.
  [[nodiscard]] std::pair<InferencePass, std::vector<ScheduledSequence*>> next_pass();
  [[nodiscard]] static compute::SampleSettings next_settings(Request& request);
  [[nodiscard]] Completion add_token(Request& request, ScheduledSequence& sequence,
                                     const compute::SampleResult& result);
  [[nodiscard]] std::vector<RequestProgress> run_pass();

  PassRunner& runner_;
  RequestRules rules_;
  PassBounds bounds_;
  SchedulerState state_;
  std::map<RequestId, Request> requests_;
  std::vector<RequestId> finished_at_once_;  ///< Those that can get no token.
  RequestId last_id_ = 0;
  EngineStats totals_;
};

}  // namespace troupe::train
