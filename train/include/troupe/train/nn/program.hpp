#pragma once

#include <troupe/compute/collective.hpp>
#include <troupe/train/nn/graph.hpp>

#include <cstdint>
#include <memory>
#include <span>

namespace troupe::train::nn {

struct ProgramOptions {
  bool training = true;    ///< Whether there is a backward pass. Without one, far less is kept.
  bool recompute = false;  ///< Keeps only what passes between layers, and computes the rest again.
  /// The group in which the parameters or the ops exchange tensors, if any. It is watched during a wait.
  compute::Collective* collective = nullptr;
  /// Lets a GPU replay each layer's kernels as a CUDA graph when a pass has the shape of an earlier one. The
  /// Parameters must then give the same memory each time, as a ShardedOptimizer does.
  bool replay = false;
};

/// Computes one value of a Graph on a device, and the gradients of the parameters. All of its memory is
/// planned and taken when it is made. For one thread at a time.
///
/// Feed every input, and then call `train`, or `forward` and perhaps `backward`. Each queues its work and
/// returns.
class Program {
 public:
  /// `output`'s graph, its model and `device` must outlive this. The graph must not be added to any more.
  /// With `training`, the output must be F32 and depend on a parameter that is trained.
  Program(Value output, compute::Device& device, const ProgramOptions& options = {});
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program();

  /// Copies whole rows, which stay until the next call. Throws InvalidArgument for too many or the wrong
  /// type.
  void feed(Value input, std::span<const float> numbers);
  void feed(Value input, std::span<const std::int32_t> numbers);

  /// Returns the output, in device memory, valid until the next pass.
  compute::Tensor forward(Parameters& parameters);
  /// Adds to the parameters' gradients, given the gradient of each number of the last `forward`'s output.
  void backward(Parameters& parameters, std::span<const float> d_output);
  /// Both at once, for the loss `scale * sum(output)`.
  compute::Tensor train(Parameters& parameters, float scale);

  /// The last pass's F32 output, on the host. It blocks, and is valid until the next call.
  [[nodiscard]] std::span<const float> read_output();

 private:
  class Runner;
  std::unique_ptr<Runner> runner_;
};

}  // namespace troupe::train::nn
