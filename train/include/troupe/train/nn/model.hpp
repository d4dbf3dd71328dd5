#pragma once

#include <troupe/train/parameters.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::train::nn {

class Sharding;

/// Names one parameter of a Model.
struct Weight {
  std::size_t layer = 0;
  std::size_t index = 0;
};

/// How a linear layer may be divided among the ranks of a tensor-parallel group. One that is divided along
/// its outputs must feed one that is divided along its inputs, in as many units.
struct Division {
  enum class Along : std::uint8_t { Nothing, Outputs, Inputs };

  Along along = Along::Nothing;
  std::size_t units = 1;  ///< Equal parts that must stay whole, such as attention heads.
  /// If there are any, the outputs consist of sections of these sizes, each with that many units.
  std::vector<std::size_t> sections;
};

struct Range {
  std::size_t first = 0;
  std::size_t count = 0;
};

/// The rows or columns of a parameter that one rank holds.
struct Slices {
  bool of_columns = false;
  std::vector<Range> ranges;

  [[nodiscard]] std::size_t count() const;
};

/// LoRA: chosen linear layers compute `x * transpose(W + scale * B * A)`, where only A and B are trained.
struct LowRankAdaptation {
  std::size_t rank = 0;
  float scale = 1;
  /// Given a linear layer's name, such as "model.layers.0.self_attn.q_proj".
  std::function<bool(const std::string&)> adapts;
};

struct ModelOptions {
  std::optional<LowRankAdaptation> lora;  ///< With it, every other parameter is frozen.
  std::shared_ptr<const Sharding>
      sharding;  ///< How this rank holds the model. By default it holds all of it.
  /// For forward passes only: marks the matrices that can be `packed`, adapters aside.
  bool pack_matrices = false;
};

/// The parameters that modules have declared. It holds no values: those live in a ShardedOptimizer.
class Model {
 public:
  explicit Model(ModelOptions options = {});
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  ~Model() = default;

  /// Later parameters go into a new layer, unless the present one is empty. A layer is what ZeRO gathers at
  /// once and what recomputation runs again, so make each block of a deep model one.
  void begin_layer();

  /// Declares a parameter, in the present layer unless another is named.
  Weight add(Parameter parameter, const Division& division = {},
             std::optional<std::size_t> layer = std::nullopt);
  /// The same for one that is trained even with LoRA.
  Weight add_adapter(Parameter parameter, const Division& division = {});

  /// Freezes the parameters so far whose names begin with `prefix`. Call it before recording a Graph. Throws
  /// NotFound if there is none.
  void freeze(std::string_view prefix);

  /// The parameters as this rank holds them. Give it to a ShardedOptimizer.
  [[nodiscard]] const Layout& layout() const { return layout_; }
  [[nodiscard]] const Parameter& operator[](Weight weight) const {
    return layout_.at(weight.layer).at(weight.index);
  }

  // Only a model with a Sharding differs from these.

  [[nodiscard]] const Layout& whole_layout() const { return whole_layout_; }
  /// The parameter with its full shape, before sharding. `operator[]` describes this rank's part.
  [[nodiscard]] const Parameter& whole(Weight weight) const {
    return whole_layout_.at(weight.layer).at(weight.index);
  }
  /// Nothing if this rank holds all of it.
  [[nodiscard]] const std::optional<Slices>& slices(Weight weight) const {
    return slices_.at(weight.layer).at(weight.index);
  }

  [[nodiscard]] const Sharding& sharding() const { return *options_.sharding; }
  [[nodiscard]] const std::optional<LowRankAdaptation>& lora() const { return options_.lora; }

 private:
  Weight place(Parameter parameter, const Division& division, std::size_t layer);

  ModelOptions options_;
  Layout layout_;
  Layout whole_layout_;
  std::vector<std::vector<std::optional<Slices>>> slices_;
};

}  // namespace troupe::train::nn
