#include "inference/engine_plan.hpp"

#include <troupe/gpu/discovery.hpp>
#include <troupe/runtime/machine.hpp>

#include <fmt/core.h>

#include <algorithm>

namespace troupe::train {
namespace {

constexpr std::size_t most_chunk_tokens = 65'536;
constexpr double bytes_in_gib = 1 << 30U;

double free_device_bytes(bool on_gpu) {
  if (!on_gpu) return static_cast<double>(MachineLimits{}.available_memory());
  const gpu::Inventory visible = gpu::discover();
  if (visible.gpus.empty()) throw Unsupported{visible.why_empty};
  return static_cast<double>(visible.gpus.front().free_memory_bytes);
}

}  // namespace

RequestRules rules_for(const ModelFiles& files, const ModelSource& source,
                       const std::map<std::string, std::string>& adapters) {
  RequestRules rules{files.shape.context, files.shape.vocabulary, files.end_tokens};
  if (const std::string json = files.tokenizer(); !json.empty())
    rules.tokenizer.emplace(json, std::filesystem::path{source.folder} / "tokenizer.json");
  for (const auto& [name, folder] : adapters) rules.adapters.push_back(name);
  return rules;
}

PassBounds pass_bounds(const InferenceOptions& options, bool on_gpu) {
  const std::size_t requests = options.most_requests.value_or(on_gpu ? 256 : 32);
  if (requests == 0 || requests > most_running_requests) {
    throw InvalidArgument{fmt::format("an engine is to run {} requests at once; it can run from 1 to {}",
                                      requests, most_running_requests)};
  }
  const std::size_t tokens =
      options.pass_tokens.value_or(std::max<std::size_t>(on_gpu ? 2048 : 256, requests));
  if (tokens < requests || tokens > most_chunk_tokens) {
    throw InvalidArgument{
        fmt::format("a pass is to have {} tokens; it must have from {}, one for each request, to {}", tokens,
                    requests, most_chunk_tokens)};
  }
  return {requests, tokens};
}

EnginePlan EnginePlan::of(const ModelSource& source, const ModelFiles& files, const InferenceOptions& options,
                          DeviceChoice device) {
  if (options.cache_tokens && (*options.cache_tokens == 0 || *options.cache_tokens > INT32_MAX)) {
    throw InvalidArgument{fmt::format("the key-value cache is to hold {} tokens; it can hold from 1 to {}",
                                      *options.cache_tokens, INT32_MAX)};
  }
  const bool on_gpu = device == DeviceChoice::Cuda;
  return {.source = source,
          .texts = files.texts,
          .on_gpu = on_gpu,
          .bf16 = options.precision == Precision::Bf16,
          .bounds = pass_bounds(options, on_gpu),
          .cache_tokens = options.cache_tokens,
          .longest = files.shape.context};
}

EnginePlan EnginePlan::of(const InferenceModel& model, const InferenceOptions& options, DeviceChoice device) {
  const detail::InferenceFiles& found = model.files();
  EnginePlan plan = of(found.source, found.files, options, device);
  plan.adapters = found.adapters;
  static_cast<void>(found.source.weights());  // So that a bad file is reported before any actor starts.
  return plan;
}

std::size_t EnginePlan::cache_pages(std::size_t page_bytes) const {
  // The scheduler keeps a page spare for each running sequence.
  const std::size_t wanted =
      cache_tokens ? pages_for(*cache_tokens) : bounds.sequences * (pages_for(longest) + 1);
  if (page_bytes == 0) return wanted;
  const double free = free_device_bytes(on_gpu) / static_cast<double>(on_gpu ? 1 : engines_on_machine);
  const auto pages_in = [&](double bytes) { return static_cast<std::size_t>(bytes) / page_bytes; };
  if (const std::size_t least = cache_tokens ? wanted : 2; pages_in(free) < least) {
    throw OutOfMemory{fmt::format(
        "a key-value cache of {} tokens needs {:.2f} GiB, and {:.2f} GiB is available", least * page_tokens,
        static_cast<double>(least * page_bytes) / bytes_in_gib, free / bytes_in_gib)};
  }
  if (cache_tokens) return wanted;
  if (on_gpu) return std::min(wanted, pages_in(0.8 * free));
  // A machine's memory has other users. Up to half of it goes to one whole sequence, and less to the rest.
  const std::size_t for_one = std::min(pages_for(longest), pages_in(free / 2));
  return std::min(wanted, std::max(for_one, pages_in(std::min(free / 4, 4 * bytes_in_gib))));
}

}  // namespace troupe::train
