// A model that is spread over a gang's ranks. The driver schedules, and each rank runs every pass on its own
// part of the weights and of the cache.

#include <troupe/compute/ops/pack_matrix.hpp>
#include <troupe/train/gang.hpp>

#include "backend.hpp"
#include "gang/proportions.hpp"
#include "generation/loaded_model.hpp"
#include "inference/model_runner.hpp"
#include "inference/resident_parameters.hpp"
#include "parallel/parts.hpp"
#include "parallel/split_sharding.hpp"
#include "registration.hpp"

#include <algorithm>

namespace troupe::train {
namespace {

struct LoadRequest {
  EnginePlan plan;
  bool by_rows = false;
  std::vector<double> proportions;

  MSGPACK_DEFINE(plan, by_rows, proportions)
};

struct LoadedPart {
  std::size_t weight_bytes = 0;
  std::size_t page_bytes = 0;

  MSGPACK_DEFINE(weight_bytes, page_bytes)
};

/// What stays with a rank.
struct ModelPart {
  ModelPart(const Member& member, const LoadRequest& request)
      : shape{ModelFiles::parse_config(request.plan.texts, request.plan.source.folder).shape},
        split{model_layout(shape), request.by_rows ? SplitMode::Row : SplitMode::Layer, request.proportions},
        model{{.shape = shape, .packed = member.device().has_op<compute::PackMatrix>()},
              sharding_for(split, member.collective())},
        arena{member.device()},
        parameters{model.model().layout(), request.plan.type(), arena},
        runner{model,
               parameters,
               member.device(),
               {request.plan.type(), request.plan.bounds, request.plan.on_gpu, &member.collective()}} {
    parameters.load(source_of_parts(model.model(), request.plan.source.weights()));
  }

  ModelShape shape;
  ModelSplit split;
  LanguageModel model;
  Arena arena;
  ResidentParameters parameters;
  ModelRunner runner;
};

LoadedPart load_part(Member& member, const LoadRequest& request) {
  const auto& part = member.keep<ModelPart>(member, request);
  return {part.parameters.bytes(), part.runner.page_bytes()};
}

/// Returns how many pages the rank then has room for.
std::size_t free_part_of_cache(Member& member, const EnginePlan& plan) {
  ModelRunner& runner = member.kept<ModelPart>().runner;
  runner.free_cache();
  return plan.cache_pages(runner.page_bytes());
}

void allocate_part_of_cache(Member& member, const std::size_t& pages) {
  member.kept<ModelPart>().runner.allocate_cache(pages);
}

/// Rank 0 answers with the results, and the others with nothing.
std::vector<float> run_part(Member& member, const InferencePass& pass) {
  const std::span<const float> results = member.kept<ModelPart>().runner.run(pass);
  if (member.rank().value != 0) return {};
  return {results.begin(), results.end()};
}

}  // namespace

class Generator::OnActors final : public Loaded, public PassRunner {
 public:
  OnActors(const Context& context, const InferenceModel& found, const GeneratorOptions& options)
      : Loaded{found, options} {
    require_added(context);
    if (!model.adapters().empty())
      throw Unsupported{
          "a model that is split over devices cannot have adapters beside it; merge one into it"};
    const BackendChoice backend = choose_backend(options.device, 1, context.nodes());
    make_plan(options, backend.device);
    if (!backend.notice.empty()) context.warn(backend.notice);
    const std::vector<double> proportions =
        proportions_for(context, options.tensor_split, backend.device, "the tensor split");
    const std::vector<std::size_t> entries =
        ModelSplit{model_layout(model.files().files.shape), options.split_mode, proportions}.entries();

    GangOptions ranks{.workers = entries.size(), .device = backend.device};
    if (backend.device == DeviceChoice::Cuda) ranks.gpus = entries;
    gang_ = std::make_unique<Gang>(context, ranks);
    plan.engines_on_machine = entries.size();
    std::erase_if(plan.texts, [](const auto& text) { return text.first != "config.json"; });
    const std::vector<LoadedPart> parts =
        gang_->call<load_part>({plan, options.split_mode == SplitMode::Row, proportions});
    weight_bytes.resize(proportions.size());
    cache_bytes_per_token.resize(proportions.size());
    for (std::size_t rank = 0; rank < entries.size(); ++rank) {
      weight_bytes[entries[rank]] = parts[rank].weight_bytes;
      cache_bytes_per_token[entries[rank]] = parts[rank].page_bytes / page_tokens;
    }
    device_name = gang_->device_name();
    batcher_ = std::make_unique<Batcher>(*this, model.files().rules, plan.bounds, 0);
    replace_cache();
  }

  Batcher& batcher() override { return *batcher_; }
  void resize_cache() override { replace_cache(); }

  std::span<const float> run(const InferencePass& pass) override {
    results_ = std::move(gang_->call<run_part>(pass).front());
    return results_;
  }

 private:
  void replace_cache() {
    const std::size_t pages = std::ranges::min(gang_->call<free_part_of_cache>(plan));
    gang_->run<allocate_part_of_cache>(pages);
    batcher_->clear(pages);
  }

  std::unique_ptr<Gang> gang_;
  std::unique_ptr<Batcher> batcher_;
  std::vector<float> results_;
};

Generator::Generator(const Context& context, const std::filesystem::path& folder,
                     const GeneratorOptions& options)
    : Generator{context, InferenceModel{folder, {.hub = options.hub}}, options} {}

Generator::Generator(const Context& context, const InferenceModel& model, const GeneratorOptions& options)
    : loaded_{std::make_unique<OnActors>(context, model, options)} {}

void add_generation(Registry& code) {
  add_gang_function<load_part>(code, "troupe.generate.load_part");
  add_gang_function<free_part_of_cache>(code, "troupe.generate.free_cache");
  add_gang_function<allocate_part_of_cache>(code, "troupe.generate.allocate_cache");
  add_gang_function<run_part>(code, "troupe.generate.run_pass");
}

}  // namespace troupe::train
