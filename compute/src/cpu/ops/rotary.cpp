#include <troupe/compute/ops/rotary.hpp>

#include "cpu/cpu_ops.hpp"

#include <algorithm>
#include <cmath>

namespace troupe::compute {
namespace {

/// Applies the rotary embedding, or its inverse, to the heads of one row.
class RowRotation {
 public:
  /// `memory` holds a head's width of floats.
  RowRotation(const RotateHeads& op, const VectorMath& math, std::size_t row, float* memory)
      : math_{math}, half_{op.heads.width / 2}, cosines_{memory}, sines_{memory + half_} {
    const auto position = static_cast<float>(op.positions.elements<const std::int32_t>()[row]);
    for (std::size_t i = 0; i < half_; ++i) {
      const float angle = position * row_of(op.frequencies)[i];
      cosines_[i] = op.magnitude * std::cos(angle);
      sines_[i] = (op.backward ? -op.magnitude : op.magnitude) * std::sin(angle);
    }
  }

  void apply(float* head) const { math_.rotate_pairs(head, cosines_, sines_, half_); }

 private:
  const VectorMath& math_;
  std::size_t half_;
  float* cosines_;
  float* sines_;
};

void run_on_cpu(CpuContext& cpu, const RotateHeads& op) {
  const std::size_t per_thread = round_up(op.heads.width, alignment);
  const std::span<float> memory = cpu.scratch.take(per_thread * cpu.threads);
  cpu.parallel_for(op.qkv.rows, [&](Share share) {
    for (std::size_t row = share.begin; row < share.end; ++row) {
      const RowRotation rotation{op, *cpu.math, row, &memory[per_thread * share.thread]};
      for (std::size_t head = 0; head < op.heads.queries + op.heads.keys; ++head)
        rotation.apply(row_of(op.qkv, row) + head * op.heads.width);
    }
  });
}

/// Calls `body(head among the grouped, head in qkv)` for each query, key and value of `qkv`.
template <class Body>
void for_each_repeated_head(const Rotation& rotation, const Tensor& grouped, const Tensor& qkv,
                            const Body& body) {
  const Heads heads{rotation.shape.heads, rotation.kv_heads, rotation.shape.head_width};
  for (std::size_t row = 0; row < qkv.rows; ++row) {
    for (std::size_t head = 0; head < 3 * heads.queries; ++head) {
      const std::size_t part = head / heads.queries;
      const std::size_t source =
          part == 0 ? head : heads.queries + (part - 1) * heads.keys + heads.key_of(head % heads.queries);
      body(row_of(grouped, row) + source * heads.width, row_of(qkv, row) + head * heads.width);
    }
  }
}

void run_on_cpu(CpuContext& cpu, const Rotate& op) {
  const auto& [shape, kv_heads, positions, frequencies, magnitude] = op.rotation;
  const std::size_t width = shape.head_width;
  for_each_repeated_head(op.rotation, op.grouped, op.qkv,
                         [&](const float* from, float* to) { std::copy_n(from, width, to); });
  run_on_cpu(cpu, RotateHeads{{shape.heads, shape.heads, width}, op.qkv, positions, frequencies, magnitude});
}

void run_on_cpu(CpuContext& cpu, const RotateBackward& op) {
  const auto& [shape, kv_heads, positions, frequencies, magnitude] = op.rotation;
  const std::size_t width = shape.head_width;
  std::ranges::fill(op.d_grouped.elements<float>(), 0.0F);
  for_each_repeated_head(op.rotation, op.d_grouped, op.d_qkv,
                         [&](float* sum, const float* term) { cpu.math->add(term, sum, sum, width); });
  run_on_cpu(cpu, RotateHeads{
                      {shape.heads, kv_heads, width}, op.d_grouped, positions, frequencies, magnitude, true});
}

}  // namespace

void add_rotary_ops(CpuOps& ops) {
  ops.add_in_f32<RotateHeads>(run_on_cpu, [](RotateHeads& op) { return Operands{{&op.qkv}, {&op.qkv}}; });
  ops.add_in_f32<Rotate>(run_on_cpu, [](Rotate& op) { return Operands{{&op.grouped}, {&op.qkv}}; });
  ops.add_in_f32<RotateBackward>(run_on_cpu,
                                 [](RotateBackward& op) { return Operands{{&op.d_qkv}, {&op.d_grouped}}; });
}

}  // namespace troupe::compute
