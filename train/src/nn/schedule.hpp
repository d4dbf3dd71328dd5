#pragma once

#include <troupe/train/nn/graph.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace troupe::train::nn {

/// Which tensor of a schedule holds a value, or its gradient, during one step.
struct Binding {
  std::size_t value = 0;
  std::size_t tensor = 0;
  bool has_terms = false;
};

struct Step {
  enum class Kind : std::uint8_t {
    Forward,
    Backward,
    Copy,  ///< From the first of `values` to the second.
    Add,   ///< Likewise.
  };

  Kind kind = Kind::Forward;
  const Node* node = nullptr;
  std::vector<Binding> values;
  std::vector<Binding> gradients;
};

/// Steps that run while one layer's parameters are held.
struct Stage {
  std::optional<std::size_t> layer;
  std::vector<Step> steps;
  bool finishes_gradients = false;
};

/// What to run, in order, to compute one value of a graph and perhaps its gradients.
struct Schedule {
  std::vector<Stage> forward;
  std::vector<Stage> backward;
  std::vector<std::size_t> tensors;  ///< For each, a value whose type and shape it has.
  std::vector<Binding> given;        ///< The inputs and constants that are used.
  std::size_t output = 0;
  std::optional<std::size_t> output_gradient;
};

enum class GradientMode : std::uint8_t {
  Nothing,
  Gradients,
  /// Only the values that pass between layers are kept. Each layer's others are computed again before its
  /// backward steps.
  GradientsWithRecomputation,
};

/// It covers the nodes up to the one that gives `output`.
[[nodiscard]] Schedule make_schedule(const Graph& graph, Value output, GradientMode mode);

}  // namespace troupe::train::nn
