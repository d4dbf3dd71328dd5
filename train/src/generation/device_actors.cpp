// A model that is spread over a gang's ranks. Each runs the same Decoder on its own part of the weights.

#include <troupe/gpu/discovery.hpp>
#include <troupe/train/gang.hpp>
#include <troupe/train/tensor_split.hpp>

#include "backend.hpp"
#include "generation/decoder.hpp"
#include "generation/loaded_model.hpp"
#include "generation/split_projectors.hpp"
#include "model/resident_parameters.hpp"
#include "registration.hpp"

#include <algorithm>
#include <cstring>

namespace troupe::train {
namespace {

struct LoadOrder {
  std::string folder;
  std::string config;
  bool bf16 = false;
  bool by_rows = false;
  std::vector<double> proportions;

  MSGPACK_DEFINE(folder, config, bf16, by_rows, proportions)
};

/// What stays with a rank.
struct ModelPart {
  ModelPart(const Member& member, const LoadOrder& order)
      : shape{ModelFiles::parse({{"config.json", order.config}}, order.folder).shape},
        type{order.bf16 ? compute::DType::BF16 : compute::DType::F32},
        split{model_layout(shape), order.by_rows ? SplitMode::Row : SplitMode::Layer, order.proportions},
        arena{member.device()},
        parameters{split.part_of(member.rank()),
                   split.weights_of(member.rank(), open_weights(order.folder, split.layout())), type, arena},
        decoder{shape,
                parameters,
                member.device(),
                {type, projector_for(split, member.device(), member.collective()), &member.collective()}} {}

  ModelShape shape;
  compute::DType type;
  ModelSplit split;
  Arena arena;
  ResidentParameters parameters;
  Decoder decoder;
};

std::size_t load_part(Member& member, const LoadOrder& order) {
  return member.keep<ModelPart>(member, order).parameters.bytes();
}

/// Rank 0 answers with the logits' bytes, and the others with nothing.
std::string answer_with(const Member& member, std::span<const float> logits) {
  if (member.rank().value != 0) return {};
  return {reinterpret_cast<const char*>(logits.data()), logits.size_bytes()};
}

std::string start_part(Member& member, const std::pair<Texts, std::size_t>& batch) {
  return answer_with(member, member.kept<ModelPart>().decoder.start(batch.first, batch.second));
}

std::string extend_part(Member& member, const std::vector<std::int32_t>& tokens) {
  return answer_with(member, member.kept<ModelPart>().decoder.extend(tokens));
}

/// Of the GPU that the task was granted. It creates no CUDA context.
std::uint64_t free_gpu_memory() {
  const gpu::Inventory granted = gpu::discover();
  if (granted.gpus.empty()) throw Unsupported{granted.why_empty};
  return granted.gpus.front().free_memory_bytes;
}

/// `entries` is 0 for every GPU of the first node that has any.
std::vector<double> proportions_of_free_memory(const Context& context, std::size_t entries) {
  const std::vector<ClusterGpu> gpus = number_gpus(context.nodes());
  if (entries == 0)
    entries = static_cast<std::size_t>(std::ranges::count(gpus, gpus.front().node, &ClusterGpu::node));
  std::vector<Future<std::uint64_t>> asked;
  asked.reserve(entries);
  for (const ClusterGpu& gpu : std::span{gpus}.first(entries)) {
    asked.push_back(
        context.call<free_gpu_memory>({.cpus = 0, .gpus = 1, .labels = {{"troupe.gpu", gpu.uuid}}}));
  }
  const std::vector<std::uint64_t> bytes = get_all(asked);
  if (std::ranges::max(bytes) == 0) throw OutOfMemory{"no GPU has any free memory"};
  return {bytes.begin(), bytes.end()};
}

std::vector<double> proportions_for(const Context& context, const std::vector<double>& asked,
                                    DeviceChoice device) {
  if (device == DeviceChoice::Cuda)
    require_gpu_for_each(asked, number_gpus(context.nodes()).size(), "the tensor split");
  if (std::ranges::any_of(asked, [](double proportion) { return proportion > 0; })) return asked;
  if (device == DeviceChoice::Cuda) return proportions_of_free_memory(context, asked.size());
  // CPU workers count as having the same memory free.
  std::vector<double> equal(std::max<std::size_t>(asked.size(), 1), 1);
  return equal;
}

}  // namespace

class Generator::OnActors final : public Loaded, public Predictor {
 public:
  OnActors(const Context& context, const std::filesystem::path& folder, const GeneratorOptions& options)
      : Loaded{folder, options} {
    require_added(context);
    const Layout layout = model_layout(files.shape);
    static_cast<void>(
        open_weights(folder, layout));  // So that a bad file is reported before any rank starts.
    const BackendChoice backend = choose_backend(options.device, 1, context.nodes());
    if (!backend.notice.empty()) context.warn(backend.notice);
    const std::vector<double> proportions = proportions_for(context, options.tensor_split, backend.device);
    const std::vector<std::size_t> entries = ModelSplit{layout, options.split_mode, proportions}.entries();

    GangOptions ranks{.workers = entries.size(), .device = backend.device};
    if (backend.device == DeviceChoice::Cuda) ranks.gpus = entries;
    gang_ = std::make_unique<Gang>(context, ranks);
    const std::vector<std::size_t> bytes = gang_->call<load_part>(
        {std::filesystem::absolute(folder), files.texts.at("config.json"),
         options.precision == Precision::Bf16, options.split_mode == SplitMode::Row, proportions});
    weight_bytes.resize(proportions.size());
    for (std::size_t rank = 0; rank < entries.size(); ++rank) weight_bytes[entries[rank]] = bytes[rank];
    device_name = gang_->device_name();
  }

  Predictor& predictor() override { return *this; }

  std::span<const float> start(const Texts& texts, std::size_t room) override {
    return keep(gang_->call<start_part>({texts, room}).front());
  }
  std::span<const float> extend(std::span<const std::int32_t> tokens) override {
    return keep(gang_->call<extend_part>({tokens.begin(), tokens.end()}).front());
  }

 private:
  std::span<const float> keep(const std::string& bytes) {
    logits_.resize(bytes.size() / sizeof(float));
    std::memcpy(logits_.data(), bytes.data(), bytes.size());
    return logits_;
  }

  std::unique_ptr<Gang> gang_;
  std::vector<float> logits_;
};

Generator::Generator(const Context& context, const std::filesystem::path& folder,
                     const GeneratorOptions& options)
    : loaded_{std::make_unique<OnActors>(context, folder, options)} {}

void add_generation(Registry& code) {
  add_gang_function<load_part>(code, "load_model_part");
  add_gang_function<start_part>(code, "start_texts");
  add_gang_function<extend_part>(code, "extend_texts");
  code.add<free_gpu_memory>("troupe.train.free_gpu_memory");
}

}  // namespace troupe::train
