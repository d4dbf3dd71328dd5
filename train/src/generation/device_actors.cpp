// A model that is spread over a gang's ranks. Each runs the same Decoder on its own part of the weights.

#include <troupe/train/gang.hpp>

#include "backend.hpp"
#include "gang/proportions.hpp"
#include "generation/decoder.hpp"
#include "generation/loaded_model.hpp"
#include "generation/resident_parameters.hpp"
#include "parallel/parts.hpp"
#include "parallel/split_sharding.hpp"
#include "registration.hpp"

#include <algorithm>
#include <cstring>

namespace troupe::train {
namespace {

struct LoadOrder {
  ModelSource source;
  std::string config;
  bool bf16 = false;
  bool by_rows = false;
  std::vector<double> proportions;

  MSGPACK_DEFINE(source.folder, source.adapter, config, bf16, by_rows, proportions)
};

/// What stays with a rank.
struct ModelPart {
  ModelPart(const Member& member, const LoadOrder& order)
      : shape{ModelFiles::parse({{"config.json", order.config}}, order.source.folder).shape},
        type{order.bf16 ? compute::DType::BF16 : compute::DType::F32},
        split{model_layout(shape), order.by_rows ? SplitMode::Row : SplitMode::Layer, order.proportions},
        model{{shape}, sharding_for(split, member.collective())},
        arena{member.device()},
        parameters{model.model().layout(), source_of_parts(model.model(), order.source.weights()), type,
                   arena},
        decoder{model, parameters, member.device(), {type, &member.collective()}} {}

  ModelShape shape;
  compute::DType type;
  ModelSplit split;
  LanguageModel model;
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

}  // namespace

class Generator::OnActors final : public Loaded, public Predictor {
 public:
  OnActors(const Context& context, const std::filesystem::path& folder, const GeneratorOptions& options)
      : Loaded{folder, options} {
    require_added(context);
    const Layout layout = model_layout(files.shape);
    static_cast<void>(source.weights());  // So that a bad file is reported before any rank starts.
    const BackendChoice backend = choose_backend(options.device, 1, context.nodes());
    if (!backend.notice.empty()) context.warn(backend.notice);
    const std::vector<double> proportions =
        proportions_for(context, options.tensor_split, backend.device, "the tensor split");
    const std::vector<std::size_t> entries = ModelSplit{layout, options.split_mode, proportions}.entries();

    GangOptions ranks{.workers = entries.size(), .device = backend.device};
    if (backend.device == DeviceChoice::Cuda) ranks.gpus = entries;
    gang_ = std::make_unique<Gang>(context, ranks);
    const std::vector<std::size_t> bytes =
        gang_->call<load_part>({source, files.texts.at("config.json"), options.precision == Precision::Bf16,
                                options.split_mode == SplitMode::Row, proportions});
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
}

}  // namespace troupe::train
