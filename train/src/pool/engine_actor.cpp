#include "pool/engine_actor.hpp"

#include "inference/local_engine.hpp"
#include "registration.hpp"

#include <chrono>

namespace troupe::train {

EngineActor::EngineActor() = default;
EngineActor::~EngineActor() = default;

std::string EngineActor::load(const EnginePlan& plan) {
  engine_ = std::make_unique<detail::LocalEngine>(plan);
  return engine_->device().name();
}

void EngineActor::set_weights(const PublishedWeights& weights) {
  engine_->batcher().clear();
  ResidentParameters& parameters = engine_->parameters();
  for (const Future<LayerWeights>& published : weights) {
    const LayerWeights block = published.get();
    if (block.on_gpu.valid()) block.await_gpu_block();
    auto on_host = block.on_host.begin();
    std::size_t offset = 0;
    const Layer& layer = parameters.layout().at(block.layer);
    for (std::size_t index = 0; index < layer.size(); ++index) {
      if (layer[index].frozen) continue;
      const std::size_t bytes = layer[index].padded_size() * size_of(parameters.type());
      parameters.replace({block.layer, index}, block.on_gpu.valid()
                                                   ? std::span{block.on_gpu.data() + offset, bytes}
                                                   : (on_host++)->span());
      offset += compute::round_up(bytes, compute::alignment);
    }
  }
}

EngineReport EngineActor::advance(const RequestChanges& changes) {
  constexpr std::chrono::milliseconds longest_silence{5};
  Batcher& batcher = engine_->batcher();
  EngineReport report;
  for (const auto& [id, request] : changes.added) {
    try {
      pool_ids_[batcher.submit(request)] = id;
    } catch (const InvalidArgument& error) {
      report.progress.push_back(
          {id, {.finish = FinishReason::Failed, .error = error.what(), .request_at_fault = true}});
    }
  }
  std::erase_if(pool_ids_, [&](const auto& ids) {
    const bool cancelled = std::ranges::count(changes.cancelled, ids.second) != 0;
    if (cancelled) batcher.cancel(ids.first);
    return cancelled;
  });

  const auto deadline = std::chrono::steady_clock::now() + longest_silence;
  for (bool has_time = true; has_time && !batcher.idle();
       has_time = std::chrono::steady_clock::now() < deadline) {
    for (RequestProgress& progress : batcher.step()) {
      const RequestId own = std::exchange(progress.request, pool_ids_.at(progress.request));
      if (progress.added.finish) pool_ids_.erase(own);
      report.progress.push_back(std::move(progress));
    }
  }
  report.stats = batcher.stats();
  return report;
}

void add_engine_actor(Registry& code) {
  code.add_actor<EngineActor>("troupe.InferenceEngine")
      .add<&EngineActor::load>("load")
      .add<&EngineActor::set_weights>("set_weights")
      .add<&EngineActor::advance>("advance");
}

}  // namespace troupe::train
