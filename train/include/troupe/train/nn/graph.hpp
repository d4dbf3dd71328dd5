#pragma once

#include <troupe/compute/device.hpp>
#include <troupe/train/nn/model.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

namespace troupe::train::nn {

class Graph;

/// A number of rows that values share, such as the tokens of a batch. It may differ from pass to pass.
enum class Rows : std::uint32_t {};

/// A matrix in a forward pass that is being recorded. It is a name, and holds no numbers.
class Value {
 public:
  Value(Graph& graph, std::size_t id) : graph_{&graph}, id_{id} {}

  [[nodiscard]] Graph& graph() const { return *graph_; }
  [[nodiscard]] std::size_t id() const { return id_; }

  [[nodiscard]] compute::DType type() const;
  [[nodiscard]] Rows rows() const;
  [[nodiscard]] std::size_t cols() const;
  /// Whether it depends on a parameter that is trained.
  [[nodiscard]] bool needs_gradient() const;

  bool operator==(const Value&) const = default;

 private:
  Graph* graph_;
  std::size_t id_;
};

/// What a node's functions get when they run: the memory of the values and weights that the node named.
class Frame {
 public:
  [[nodiscard]] virtual compute::Device& device() const = 0;

  [[nodiscard]] virtual compute::Tensor operator[](Value value) const = 0;
  [[nodiscard]] virtual compute::Tensor operator[](Weight weight) const = 0;
  /// The memory of a value's gradient, for a node's `backward`. The tensor is absent if no gradient is
  /// needed.
  [[nodiscard]] virtual compute::Tensor gradient(Value value) const = 0;
  /// F32, to be added to. Absent if the weight is frozen.
  [[nodiscard]] virtual compute::Tensor gradient(Weight weight) const = 0;
  /// For a node that `accumulates`: whether the gradient already holds terms, and must be added to.
  [[nodiscard]] virtual bool has_terms(Value value) const = 0;
  /// What an I32 input was fed. A node that does not `exchange` may ask only for a `Graph::shape_input`.
  [[nodiscard]] virtual std::span<const std::int32_t> on_host(Value value) const = 0;
  /// For a node that `exchanges`: orders a Collective's operations between the kernels before and after.
  virtual void exchange(const std::function<void()>& operations) const = 0;

  /// Each gives an absent tensor for an argument that was left out.
  template <class Name>
  [[nodiscard]] compute::Tensor operator[](const std::optional<Name>& name) const {
    return name ? (*this)[*name] : compute::Tensor{};
  }
  template <class Name>
  [[nodiscard]] compute::Tensor gradient(const std::optional<Name>& name) const {
    return name ? gradient(*name) : compute::Tensor{};
  }

 protected:
  ~Frame() = default;
};

/// One step of a forward pass, with its derivative. Only code that adds a new op needs it.
struct Node {
  /// Whether the first output takes over the memory of the first input.
  enum class Memory : std::uint8_t {
    Own,
    InPlace,  ///< `forward` changes the output, which starts with the input's numbers.
    View,     ///< The output is the input.
  };
  using Function = std::function<void(const Frame&)>;

  std::vector<Value> inputs;
  std::vector<Value> outputs;   ///< Only the first has a gradient.
  std::vector<Weight> weights;  ///< All of one layer.
  std::vector<Value> saved;     ///< The inputs and outputs that `backward` uses.
  /// The inputs whose gradients `backward` writes.
  std::vector<Value> differentiated;
  /// An input that gets the output's gradient, as `backward` leaves it. A residual is one.
  std::optional<Value> passes_gradient_to;
  std::vector<Value> forward_scratch;
  std::vector<Value> backward_scratch;
  Memory memory = Memory::Own;
  bool accumulates = false;  ///< Whether `backward` heeds `Frame::has_terms`.
  bool exchanges = false;    ///< Whether it talks to other ranks, or waits for the device.
  /// Whether `backward` writes the output too, as a loss does. `Program::train` then skips `forward`.
  bool backward_writes_output = false;
  Function forward;   ///< Empty if there is nothing to do.
  Function backward;  ///< Likewise.
};

/// A forward pass, recorded once. Calling a module or an op on its values adds to it. A Program derives the
/// backward pass and the memory plan from it.
class Graph {
 public:
  struct ValueInfo {
    enum class Source : std::uint8_t { Node, Input, ShapeInput, Constant };

    compute::DType type = compute::DType::F32;
    Rows rows{};
    std::size_t cols = 0;
    Source source = Source::Node;
    bool needs_gradient = false;
    std::vector<float> constant;
  };

  /// `model` must outlive this. `type` is that of the weights as kernels see them.
  explicit Graph(const Model& model, compute::DType type = compute::DType::F32)
      : model_{model}, type_{type} {}
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() = default;

  [[nodiscard]] const Model& model() const { return model_; }
  [[nodiscard]] compute::DType type() const { return type_; }

  /// Memory is set aside for `most` rows. A pass uses as many as its inputs are fed.
  [[nodiscard]] Rows rows(std::size_t most);
  /// The maximum number of rows that was given to `Graph::rows` when it made this `Rows`.
  [[nodiscard]] std::size_t most(Rows rows) const { return most_rows_.at(static_cast<std::size_t>(rows)); }

  /// Numbers that `Program::feed` gives for each pass: F32, or I32 for indices.
  [[nodiscard]] Value input(compute::DType type, Rows rows, std::size_t cols = 1);
  /// An I32 input that kernels also read on the host, such as the offsets of sequences.
  [[nodiscard]] Value shape_input(Rows rows);
  /// One row of F32 numbers.
  [[nodiscard]] Value constant(std::vector<float> numbers);

  /// From here on, the narrow activations of each LoRA adapter go through `scale_columns` with these. So a
  /// pass can turn the adapter off, or give each row some of its columns.
  void scale_adapters(Value scales) { adapter_scales_ = scales; }
  /// The value last given to `scale_adapters`, or nothing if it has not been called.
  [[nodiscard]] const std::optional<Value>& adapter_scales() const { return adapter_scales_; }

  // For code that adds a new op.

  /// A value for a node to write.
  [[nodiscard]] Value value(compute::DType type, Rows rows, std::size_t cols);
  /// A new value for a node to write, with the type and shape of `other`. Nothing is copied.
  [[nodiscard]] Value like(Value other) { return value(other.type(), other.rows(), other.cols()); }
  [[nodiscard]] bool is_trained(Weight weight) const { return !model_[weight].frozen; }
  /// Returns its first output. Throws InvalidArgument if its weights are of several layers.
  Value add(Node node);

  [[nodiscard]] const std::vector<Node>& nodes() const { return nodes_; }
  [[nodiscard]] const std::vector<ValueInfo>& values() const { return values_; }
  /// The maximum number of rows of every `Rows`, in the order that they were made.
  [[nodiscard]] const std::vector<std::size_t>& most_rows() const { return most_rows_; }

 private:
  [[nodiscard]] Value add_value(ValueInfo info);

  const Model& model_;
  compute::DType type_;
  std::vector<std::size_t> most_rows_;
  std::vector<ValueInfo> values_;
  std::vector<Value> constants_;
  std::vector<Node> nodes_;
  std::optional<Value> adapter_scales_;
};

inline compute::DType Value::type() const { return graph_->values()[id_].type; }
inline Rows Value::rows() const { return graph_->values()[id_].rows; }
inline std::size_t Value::cols() const { return graph_->values()[id_].cols; }
inline bool Value::needs_gradient() const { return graph_->values()[id_].needs_gradient; }

}  // namespace troupe::train::nn
