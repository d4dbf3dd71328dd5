#pragma once

#include <troupe/train/nn/ops.hpp>

#include <optional>
#include <string>
#include <vector>

/// A module declares its parameters when it is made, and records its ops when it is called. Its parameters
/// are named as in PyTorch: a module `name` has `name.weight`, and perhaps `name.bias`.
namespace troupe::train::nn {

struct LinearOptions {
  bool bias = true;
  float deviation = 0.02F;  ///< Of new weights.
  /// Layers that take the same input can be one, so that one multiplication serves them all. These are their
  /// names in files, in place of the last part of this one's, and their numbers of outputs.
  std::vector<Parameter::Band> bands;
  /// How tensor parallelism may divide this layer among ranks. By default it is not divided.
  Division division;
  bool stored_transposed = false;  ///< Files have a row for each input, as GPT-2's do.
};

/// input * transpose(weight) + bias, and LoRA's term if the model adapts it.
class Linear {
 public:
  Linear(Model& model, const std::string& name, std::size_t inputs, std::size_t outputs,
         const LinearOptions& options = {});

  /// Adding a `residual` here is faster than `add`.
  [[nodiscard]] Value operator()(Value input, std::optional<Value> residual = std::nullopt) const;
  /// `next(gelu((*this)(input)), residual)`, but faster.
  [[nodiscard]] Value then_gelu_into(const Linear& next, Value input,
                                     std::optional<Value> residual = std::nullopt) const;

  [[nodiscard]] Weight weight() const { return projection_.weight; }

 private:
  struct Adapter {
    Projection a;
    Weight b;
    std::vector<Range> bands;
    float scale = 1;
  };

  void adapt(Model& model, const LowRankAdaptation& lora);

  Projection projection_;
  std::optional<Adapter> adapter_;
};

struct EmbeddingOptions {
  float deviation = 0.02F;
  std::size_t row_multiple = 1;  ///< Pads the table in memory, which makes it a faster output matrix.
  std::optional<std::size_t> padding_index;
};

/// A table with a row for each index.
class Embedding {
 public:
  Embedding(Model& model, const std::string& name, std::size_t rows, std::size_t width,
            const EmbeddingOptions& options = {});

  [[nodiscard]] Value operator()(Value indices) const;
  /// `add((*this)(indices), other(other_indices))`, but faster.
  [[nodiscard]] Value plus(Value indices, const Embedding& other, Value other_indices) const;

  [[nodiscard]] Weight weight() const { return table_; }

 private:
  Weight table_;
  std::optional<std::size_t> padding_index_;
};

/// Normalizes each row of a [rows, width] input to mean 0 and variance 1. Then it multiplies by `name.weight`
/// and adds `name.bias`, which have `width` elements each.
class LayerNorm {
 public:
  LayerNorm(Model& model, const std::string& name, std::size_t width, double epsilon = 1e-5);

  [[nodiscard]] Value operator()(Value input) const { return normalize(input, weight_, bias_, epsilon_); }

 private:
  Weight weight_;
  Weight bias_;
  float epsilon_;
};

/// Divides each row of a [rows, width] input by its root mean square. Then it multiplies by `name.weight`,
/// which has `width` elements. There is no bias.
class RmsNorm {
 public:
  RmsNorm(Model& model, const std::string& name, std::size_t width, double epsilon = 1e-6);

  [[nodiscard]] Value operator()(Value input) const {
    return normalize(input, weight_, std::nullopt, epsilon_);
  }

  [[nodiscard]] Weight weight() const { return weight_; }

 private:
  Weight weight_;
  float epsilon_;
};

/// What PEFT's files put before the name of a module that LoRA adapts.
inline constexpr std::string_view adapter_prefix = "base_model.model.";

}  // namespace troupe::train::nn
