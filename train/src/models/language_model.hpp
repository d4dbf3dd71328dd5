#pragma once

#include <troupe/train/config.hpp>
#include <troupe/train/nn/model.hpp>
#include <troupe/train/nn/sharding.hpp>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace troupe::train {

struct TokenInputs;
struct Transformer;

/// A LoRA adapter, as PEFT's adapter_config.json describes it.
struct AdapterSpec {
  std::size_t rank = 0;
  double alpha = 0;
  bool rank_stabilized = false;
  /// PEFT's `target_modules`. "q_proj" matches a layer called that, or whose name ends in ".q_proj".
  std::vector<std::string> targets;
  std::string base_model;  ///< A folder or a hub name.
  double dropout = 0;      ///< Troupe has none.

  [[nodiscard]] double scale() const;
  [[nodiscard]] static bool matches(const std::string& target, const std::string& module);
  [[nodiscard]] bool adapts(const std::string& module) const;
};

struct ModelSpec {
  ModelShape shape;
  bool scores = false;  ///< Whether its head gives one number, as a reward model's does, and not logits.
  std::optional<AdapterSpec> adapter;
  bool packed = false;  ///< As `nn::ModelOptions::pack_matrices`.
};

inline constexpr const char* score_head_name = "score.weight";

/// A transformer of any family with its head. Its layers are the tables, each block, and the final norm.
class LanguageModel {
 public:
  explicit LanguageModel(const ModelSpec& spec, std::shared_ptr<const nn::Sharding> sharding = nullptr);
  ~LanguageModel();

  [[nodiscard]] const ModelShape& shape() const { return shape_; }
  [[nodiscard]] const nn::Model& model() const { return model_; }

  /// Records the forward pass up to the head. On a rank that does not compute the last layer, the result
  /// holds nothing.
  [[nodiscard]] nn::Value hidden_states(const TokenInputs& inputs) const;
  /// The matrix that turns hidden states into logits or a score.
  [[nodiscard]] nn::Weight head() const { return head_; }

 private:
  ModelShape shape_;
  nn::Model model_;
  std::unique_ptr<const Transformer> transformer_;
  nn::Weight head_;
};

[[nodiscard]] Layout model_layout(const ModelSpec& spec);
[[nodiscard]] inline Layout model_layout(const ModelShape& shape) { return model_layout(ModelSpec{shape}); }

/// The names of the linear layers that LoRA can adapt.
[[nodiscard]] std::vector<std::string> adaptable_modules(const ModelShape& shape);

}  // namespace troupe::train
