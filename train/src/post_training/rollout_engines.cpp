#include "post_training/rollout_engines.hpp"

#include "backend.hpp"
#include "pool/replica_placement.hpp"
#include "trainer/rank_model.hpp"

#include <fmt/core.h>

namespace troupe::train::grpo {
namespace {

/// More requests at once than this make a CPU no faster.
constexpr std::size_t most_cpu_rollouts = 96;
constexpr std::size_t most_gpu_rollouts = 512;

/// With tensor parallelism no rank has a whole parameter, so each is put together on the host.
LayerWeights gather_layer(RankModel& model, std::size_t layer) {
  const Layer& parameters = model.engine().model().model().whole_layout()[layer];
  const bool bf16 = model.plan().run.precision == Precision::Bf16;
  LayerWeights block{layer};
  for (std::size_t index = 0; index < parameters.size(); ++index) {
    if (parameters[index].frozen) continue;
    std::vector<float> values = model.gather_whole(State::Weights, {layer, index});
    values.resize(parameters[index].padded_size());
    std::vector<compute::BFloat16> rounded(bf16 ? values.size() : 0);
    if (bf16) std::ranges::transform(values, rounded.begin(), compute::BFloat16::from);
    const auto bytes = bf16 ? std::as_bytes(std::span{rounded}) : std::as_bytes(std::span{values});
    block.on_host.emplace_back(std::vector<std::byte>{bytes.begin(), bytes.end()});
  }
  return block;
}

/// On a CPU the result only views the layer, so it must be stored while that is held.
LayerWeights copy_layer(const Member& member, const std::vector<compute::Tensor>& tensors, std::size_t layer,
                        std::optional<compute::Event> copied_on_gpu) {
  LayerWeights block{layer};
  std::size_t bytes = 0;
  for (const compute::Tensor& tensor : tensors) {
    bytes += compute::round_up(tensor.bytes(), compute::alignment);
    if (!copied_on_gpu)
      block.on_host.emplace_back(std::span{static_cast<const std::byte*>(tensor.data), tensor.bytes()},
                                 nullptr);
  }
  if (!copied_on_gpu) return block;

  block.on_gpu = {member.context(), {static_cast<std::int64_t>(bytes)}};
  block.await_gpu_block();
  std::byte* next = block.on_gpu.mutable_data();
  for (const compute::Tensor& tensor : tensors) {
    member.device().copy(compute::Stream::Compute, tensor, {next, tensor.type, tensor.rows, tensor.cols});
    next += compute::round_up(tensor.bytes(), compute::alignment);
  }
  member.device().record(compute::Stream::Compute, *copied_on_gpu);
  member.collective().synchronize(*copied_on_gpu);
  return block;
}

/// What a rank keeps for publishing.
struct PublishingState {
  std::optional<compute::Event> copied_on_gpu;
};

void prepare_to_publish(Member& member, const bool& on_gpu) {
  member.keep<PublishingState>(on_gpu ? std::optional{member.device().make_event()} : std::nullopt);
}

/// Every rank holds each layer in turn, since ZeRO 3 gathers it. Rank 0 stores it, and the others return
/// nothing.
PublishedWeights publish_on_rank(Member& member, const bool& /*unused*/) {
  auto& model = member.kept<RankModel>();
  const Layout& layout = model.engine().model().model().layout();
  const bool stores = member.rank().value == 0;
  PublishedWeights blocks;
  for (std::size_t layer = 0; layer < layout.size(); ++layer) {
    if (std::ranges::all_of(layout[layer], &Parameter::frozen)) continue;
    if (model.plan().run.tensor_parallel > 1) {
      const LayerWeights block = gather_layer(model, layer);
      if (stores) blocks.push_back(member.context().put(block));
      continue;
    }
    const HeldLayer held{model.engine().parameters(), layer, Pass::Forward};
    std::vector<compute::Tensor> trained;
    for (std::size_t index = 0; index < layout[layer].size(); ++index) {
      if (!layout[layer][index].frozen) trained.push_back(held.weight(index));
    }
    if (stores)
      blocks.push_back(member.context().put(
          copy_layer(member, trained, layer, member.kept<PublishingState>().copied_on_gpu)));
  }
  return blocks;
}

std::vector<ActorOptions> places_beside_trainer(const Context& context, std::size_t engines,
                                                std::size_t workers, std::size_t gpu_users) {
  if (engines > workers) {
    throw InvalidArgument{fmt::format(
        R"(grpo.engines is {}, but they share the GPUs of run.workers, which is {}; or set grpo.engine_gpus = "own")",
        engines, workers)};
  }
  const std::vector<ClusterGpu> gpus = number_gpus(context.nodes());
  std::vector<ActorOptions> places(engines, {.gpus = gpu_share_of_rank(gpu_share_among(gpu_users))});
  for (std::size_t index = 0; index < engines; ++index)
    places[index].labels = {{"troupe.gpu", gpus.at(index).uuid}};
  return places;
}

}  // namespace

PoolPlan plan_engines(const Context& context, const Config& config, const ModelPlan& policy,
                      const ModelFiles& files, std::size_t gpu_users) {
  const std::size_t workers = policy.run.workers;
  const std::size_t engines = config.engines.value_or(policy.on_gpu ? std::min(workers, most_replicas) : 1);
  const std::size_t share = (policy.run.batch + engines - 1) / engines;
  // Validation may have more prompts than a step has completions.
  const InferenceOptions options{.precision = policy.run.precision,
                                 .most_requests = std::clamp<std::size_t>(
                                     share, 32, policy.on_gpu ? most_gpu_rollouts : most_cpu_rollouts)};
  PoolPlan plan{.engine = EnginePlan::of(policy.source, files, options,
                                         policy.on_gpu ? DeviceChoice::Cuda : DeviceChoice::Cpu),
                .rules = rules_for(files, policy.source),
                .options = {.most_waiting = SIZE_MAX}};
  plan.engine.longest = policy.longest;
  plan.engine.in_training = true;
  if (policy.on_gpu && config.engine_gpus == EngineGpus::Shared) {
    plan.places = places_beside_trainer(context, engines, workers, gpu_users);
    return plan;
  }
  if (policy.on_gpu)
    static_cast<void>(choose_backend(DeviceChoice::Cuda, workers + engines, context.nodes(),
                                     "run.workers plus grpo.engines"));
  plan.places = spread_replicas(context, plan.engine, engines);
  return plan;
}

Rollouts::Rollouts(detail::ReplicaSet& engines, std::vector<GenerationRequest> requests,
                   std::uint64_t policy_step)
    : stream_{engines}, policy_step_{policy_step} {
  stream_.submit(std::move(requests));
}

const std::vector<Completion>& Rollouts::wait() {
  if (stream_.unfinished() != 0) completions_ = stream_.wait();
  return completions_;
}

std::unique_ptr<Rollouts> RolloutEngines::begin(std::vector<GenerationRequest> requests,
                                                std::uint64_t policy_step) {
  if (!published_step_) policy_.gang().run<prepare_to_publish>(policy_.plan().on_gpu);
  if (std::exchange(published_step_, policy_step) != policy_step) {
    engines_.drop_weights();  // So that the store holds one copy at a time.
    engines_.set_weights(policy_.gang().call<publish_on_rank>(true).front());
  }
  return std::make_unique<Rollouts>(engines_, std::move(requests), policy_step);
}

void add_weight_publishing(Registry& code) {
  add_gang_function<prepare_to_publish>(code, "troupe.grpo.prepare_to_publish");
  add_gang_function<publish_on_rank>(code, "troupe.grpo.publish_weights");
}

}  // namespace troupe::train::grpo
