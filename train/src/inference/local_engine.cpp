#include "inference/local_engine.hpp"

#include <troupe/compute/ops/pack_matrix.hpp>

#include "backend.hpp"

namespace troupe::train {
namespace {

std::optional<StackedAdapters> adapters_of(const EnginePlan& plan, const ModelShape& shape) {
  if (plan.adapters.empty()) return std::nullopt;
  std::vector<std::string> folders;
  folders.reserve(plan.adapters.size());
  for (const auto& [name, folder] : plan.adapters) folders.push_back(folder);
  return StackedAdapters{folders, shape};
}

ModelSpec spec_of(const EnginePlan& plan, const ModelFiles& files,
                  const std::optional<StackedAdapters>& adapters, const compute::Device& device) {
  ModelSpec spec{.shape = files.shape, .packed = device.has_op<compute::PackMatrix>()};
  if (plan.in_training) spec.adapter = files.adapter;
  if (adapters) spec.adapter = adapters->spec;
  return spec;
}

}  // namespace

detail::LocalEngine::LocalEngine(const EnginePlan& plan, const std::optional<RequestRules>& rules)
    : LocalEngine{plan, ModelFiles::parse(plan.texts, plan.source.folder), rules} {}

detail::LocalEngine::LocalEngine(const EnginePlan& plan, const ModelFiles& files,
                                 const std::optional<RequestRules>& rules)
    : adapters_{adapters_of(plan, files.shape)},
      device_{
          open_local_device(plan.on_gpu ? DeviceChoice::Cuda : DeviceChoice::Cpu, plan.engines_on_machine)},
      model_{spec_of(plan, files, adapters_, *device_)},
      arena_{*device_},
      parameters_{model_.model().layout(), plan.type(), arena_},
      runner_{model_,
              parameters_,
              *device_,
              {.type = plan.type(),
               .bounds = plan.bounds,
               .on_gpu = plan.on_gpu,
               .adapter_scales = adapters_ ? adapters_->scales : std::vector<std::vector<float>>{}}},
      batcher_{runner_, rules ? *rules : rules_for(files, plan.source, plan.adapters), plan.bounds, 0} {
  load(plan);
  resize_cache(plan);
}

void detail::LocalEngine::load(const EnginePlan& plan) {
  if (adapters_) {
    parameters_.load(adapters_->weights(plan.source.weights()));
  } else if (!plan.in_training || model_.model().lora()) {
    parameters_.load(plan.source.weights(), plan.in_training);
  }
}

void detail::LocalEngine::resize_cache(const EnginePlan& plan) {
  runner_.free_cache();
  const std::size_t pages = plan.cache_pages(runner_.page_bytes());
  runner_.allocate_cache(pages);
  batcher_.clear(pages);
}

InferenceEngine::InferenceEngine(const InferenceModel& model, const InferenceOptions& options)
    : engine_{std::make_unique<detail::LocalEngine>(
          EnginePlan::of(model, options, choose_local_device(options.device)), model.files().rules)} {}

InferenceEngine::InferenceEngine(InferenceEngine&& other) noexcept = default;
InferenceEngine& InferenceEngine::operator=(InferenceEngine&& other) noexcept = default;
InferenceEngine::~InferenceEngine() = default;

RequestId InferenceEngine::submit(GenerationRequest request) {
  return engine_->batcher().submit(std::move(request));
}
void InferenceEngine::cancel(RequestId request) { engine_->batcher().cancel(request); }
std::vector<RequestProgress> InferenceEngine::step() { return engine_->batcher().step(); }
bool InferenceEngine::idle() const { return engine_->batcher().idle(); }
EngineStats InferenceEngine::stats() const { return engine_->batcher().stats(); }
std::string InferenceEngine::device_name() const { return engine_->device().name(); }

}  // namespace troupe::train
