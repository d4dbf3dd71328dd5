#include "models/language_model.hpp"

#include "models/family.hpp"

#include <algorithm>
#include <cmath>

namespace troupe::train {
namespace {

std::optional<nn::LowRankAdaptation> adaptation_of(const std::optional<AdapterSpec>& adapter) {
  if (!adapter) return std::nullopt;
  return nn::LowRankAdaptation{adapter->rank, static_cast<float>(adapter->scale()),
                               [spec = *adapter](const std::string& module) { return spec.adapts(module); }};
}

}  // namespace

double AdapterSpec::scale() const {
  const auto divisor = static_cast<double>(rank);
  return alpha / (rank_stabilized ? std::sqrt(divisor) : divisor);
}

bool AdapterSpec::matches(const std::string& target, const std::string& module) {
  return module == target || module.ends_with("." + target);
}

bool AdapterSpec::adapts(const std::string& module) const {
  return std::ranges::any_of(targets, [&](const std::string& target) { return matches(target, module); });
}

LanguageModel::LanguageModel(const ModelSpec& spec, std::shared_ptr<const nn::Sharding> sharding)
    : shape_{spec.shape},
      model_{{adaptation_of(spec.adapter), std::move(sharding), spec.packed}},
      transformer_{std::make_unique<Transformer>(family_of(shape_).build(model_, shape_))},
      head_{transformer_->token_table} {
  if (spec.scores) {
    head_ =
        model_.add({.name = score_head_name, .kind = Parameter::Kind::Matrix, .cols = shape_.width}, {}, 0);
  } else if (!shape_.tied_head) {
    Parameter own = model_.whole(transformer_->token_table);
    own.name = "lm_head.weight";
    head_ = model_.add(own, {}, 0);
  }
}

LanguageModel::~LanguageModel() = default;

nn::Value LanguageModel::hidden_states(const TokenInputs& inputs) const {
  const nn::Sharding& sharding = model_.sharding();
  nn::Graph& graph = inputs.tokens.graph();
  nn::Value x = sharding.computes(0)
                    ? transformer_->embed(inputs)
                    : graph.add({.outputs = {graph.value(graph.type(), inputs.tokens.rows(), shape_.width)}});
  std::size_t layer = 0;
  for (const Transformer::Layer& compute_layer : transformer_->layers) {
    x = sharding.hand_over(x, ++layer);
    if (sharding.computes(layer)) x = compute_layer(x, inputs);
  }
  return x;
}

Layout model_layout(const ModelSpec& spec) { return LanguageModel{spec}.model().layout(); }

std::vector<std::string> adaptable_modules(const ModelShape& shape) {
  std::vector<std::string> modules;
  const auto note = [&](const std::string& module) {
    modules.push_back(module);
    return false;
  };
  nn::Model model{{.lora = nn::LowRankAdaptation{.rank = 1, .adapts = note}}};
  static_cast<void>(family_of(shape).build(model, shape));
  return modules;
}

}  // namespace troupe::train
