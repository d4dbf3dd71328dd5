#include <troupe/runtime/error.hpp>
#include <troupe/train/tensor_split.hpp>

#include "backend.hpp"
#include "generation/loaded_model.hpp"
#include "inference/local_engine.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <numeric>

namespace troupe::train {
namespace {

void check_requests(const std::vector<GenerationRequest>& requests, const RequestRules& rules) {
  for (std::size_t index = 0; index < requests.size(); ++index)
    rules.check(requests[index], requests.size() == 1 ? "the prompt" : fmt::format("prompt {}", index + 1));
}

std::vector<GenerationRequest> requests_for(const Generator::Batch& prompts, const SamplingOptions& options) {
  std::vector<GenerationRequest> requests;
  requests.reserve(prompts.size());
  for (const std::vector<std::int32_t>& prompt : prompts) {
    requests.push_back({.prompt = prompt,
                        .max_tokens = options.max_tokens,
                        .temperature = options.temperature,
                        .top_k = options.top_k,
                        .top_p = options.top_p,
                        .seed = options.seed + requests.size(),
                        .past_context = true});
  }
  return requests;
}

}  // namespace

Generator::Loaded::Loaded(InferenceModel found, const GeneratorOptions& options) : model{std::move(found)} {
  if (options.most_prompts == 0) throw InvalidArgument{"`most_prompts` is 0; it must be at least 1"};
  check_tensor_split(options.tensor_split, "the tensor split");
}

const EnginePlan& Generator::Loaded::make_plan(const GeneratorOptions& options, DeviceChoice device) {
  plan = EnginePlan::of(model,
                        {.precision = options.precision,
                         .most_requests = std::min(options.most_prompts, most_running_requests),
                         .pass_tokens = options.pass_tokens,
                         .cache_tokens = options.cache_tokens},
                        device);
  plan.longest = 1;
  return plan;
}

void Generator::Loaded::make_room(std::span<const GenerationRequest> requests) {
  const std::size_t context = model.context();
  std::size_t longest = 0;
  for (const GenerationRequest& request : requests)
    longest = std::max(longest, request.prompt.size() + std::min(request.max_tokens, context));
  if (plan.cache_tokens || std::min(longest, context) <= plan.longest) return;
  plan.longest = std::min(std::bit_ceil(longest), context);
  try {
    resize_cache();
  } catch (...) {
    plan.longest = 0;  // There is no cache now, so the next call tries again.
    throw;
  }
}

class Generator::InProcess final : public Loaded {
 public:
  InProcess(const InferenceModel& found, const GeneratorOptions& options)
      : Loaded{found, options},
        engine_{make_plan(options, choose_local_device(options.device)), model.files().rules} {
    weight_bytes = {engine_.parameters().bytes()};
    cache_bytes_per_token = {engine_.page_bytes() / page_tokens};
    device_name = engine_.device().name();
  }

  Batcher& batcher() override { return engine_.batcher(); }
  void resize_cache() override { engine_.resize_cache(plan); }

 private:
  detail::LocalEngine engine_;
};

Generator::Generator(const std::filesystem::path& folder, const GeneratorOptions& options)
    : Generator{InferenceModel{folder, {.hub = options.hub}}, options} {}

Generator::Generator(const InferenceModel& model, const GeneratorOptions& options) {
  if (!options.tensor_split.empty()) {
    throw InvalidArgument{
        "a `tensor_split` needs device actors, so give the Generator a Runtime before its folder"};
  }
  loaded_ = std::make_unique<InProcess>(model, options);
}

Generator::Generator(Generator&& other) noexcept = default;
Generator& Generator::operator=(Generator&& other) noexcept = default;
Generator::~Generator() = default;

const std::optional<Tokenizer>& Generator::tokenizer() const { return loaded_->model.tokenizer(); }
const std::vector<std::size_t>& Generator::weight_bytes_by_entry() const { return loaded_->weight_bytes; }
const std::vector<std::size_t>& Generator::cache_bytes_per_token() const {
  return loaded_->cache_bytes_per_token;
}
std::string Generator::device_name() const { return loaded_->device_name; }

std::size_t Generator::weight_bytes() const {
  return std::reduce(loaded_->weight_bytes.begin(), loaded_->weight_bytes.end());
}

bool Generator::is_end_token(std::int32_t token) const {
  return std::ranges::count(loaded_->batcher().rules().end_tokens, token) != 0;
}

std::vector<Completion> Generator::complete(std::vector<GenerationRequest> requests,
                                            const OnProgress& on_progress) {
  check_requests(requests, loaded_->batcher().rules());
  loaded_->make_room(requests);
  return loaded_->batcher().complete(std::move(requests), on_progress);
}

std::vector<std::int32_t> Generator::generate(std::span<const std::int32_t> prompt,
                                              const SamplingOptions& options) {
  return generate_batch({{prompt.begin(), prompt.end()}}, options).front();
}

Generator::Batch Generator::generate_batch(const Batch& prompts, const SamplingOptions& options) {
  const auto stream = [&](std::size_t prompt, const Completion& added) {
    for (const GeneratedToken& generated : added.tokens) {
      if (options.on_token) options.on_token(generated.token);
      if (options.on_prompt_token) options.on_prompt_token(prompt, generated.token);
    }
  };
  Batch made(prompts.size());
  std::ranges::transform(complete(requests_for(prompts, options), stream), made.begin(),
                         &Completion::token_ids);
  return made;
}

std::vector<std::vector<float>> Generator::next_logits(const Batch& prompts) {
  const std::vector<GenerationRequest> requests = requests_for(prompts, {.max_tokens = 1});
  check_requests(requests, loaded_->batcher().rules());
  loaded_->make_room(requests);
  return loaded_->batcher().next_logits(prompts);
}

}  // namespace troupe::train
