#pragma once

#include "nn/memory_plan.hpp"

namespace troupe::train::nn {

/// A schedule's tensors in device memory, and what the host has fed.
class Workspace {
 public:
  /// All three must outlive this.
  Workspace(const Graph& graph, const Schedule& schedule, compute::Device& device);

  /// With the rows of the present pass.
  [[nodiscard]] compute::Tensor tensor(std::size_t index) const;
  /// The bytes of the inputs at their largest.
  [[nodiscard]] std::size_t most_given_bytes() const;

  /// `type` is F32 or I32.
  void feed(Value input, compute::DType type, std::span<const std::byte> bytes);
  /// Takes the numbers of rows from what was fed. Throws InvalidArgument if an input lacks or has other rows.
  void begin_pass();
  /// The four bytes of each number.
  [[nodiscard]] std::span<const std::int32_t> fed(std::size_t value) const { return *fed_.at(value); }

  /// Numbers that are equal for two passes only if their kernels get the same arguments.
  void describe_shape(std::vector<std::int64_t>& shape) const;

 private:
  const Graph& graph_;
  const Schedule& schedule_;
  MemoryPlan plan_;
  std::vector<compute::Buffer> buffers_;
  std::vector<std::size_t> rows_;                              ///< By Rows.
  std::vector<std::optional<std::vector<std::int32_t>>> fed_;  ///< By value.
};

}  // namespace troupe::train::nn
