#include "cpu/cpu_context.hpp"

#include <algorithm>
#include <cmath>

namespace troupe::compute {
namespace {

/// Turns the heads of one row, forward or back.
class Turn {
 public:
  /// `memory` holds a head's width of floats, and `direction` is 1 or -1.
  Turn(const Rotation& rotation, std::size_t row, float direction, float* memory)
      : half_{rotation.shape.head_width / 2}, cosines_{memory}, sines_{memory + half_} {
    const auto position = static_cast<float>(rotation.positions.elements<const std::int32_t>()[row]);
    for (std::size_t i = 0; i < half_; ++i) {
      const float angle = position * row_of(rotation.frequencies)[i];
      cosines_[i] = rotation.magnitude * std::cos(angle);
      sines_[i] = rotation.magnitude * direction * std::sin(angle);
    }
  }

  /// `to` may be `from`.
  void apply(const float* from, float* to) const {
    for (std::size_t i = 0; i < half_; ++i) {
      const float x = from[i];
      const float y = from[half_ + i];
      to[i] = x * cosines_[i] - y * sines_[i];
      to[half_ + i] = y * cosines_[i] + x * sines_[i];
    }
  }

 private:
  std::size_t half_;
  float* cosines_;
  float* sines_;
};

/// Where one head's query, key and value begin in a row.
struct HeadColumns {
  std::size_t query = 0;
  std::size_t key = 0;
  std::size_t value = 0;
};

/// Calls `body(row, turn, columns among the grouped, columns in qkv)` for each row and query head.
template <class Body>
void for_each_turned_head(CpuContext& cpu, const Rotation& rotation, float direction, const Body& body) {
  const AttentionShape& shape = rotation.shape;
  const std::size_t width = shape.width();
  const std::span<float> memory = cpu.scratch.take(round_up(shape.head_width, alignment) * cpu.threads);
  cpu.in_parallel(shape.rows(), [&](Share share) {
    for (std::size_t row = share.begin; row < share.end; ++row) {
      const Turn turn{rotation, row, direction,
                      &memory[round_up(shape.head_width, alignment) * share.thread]};
      for (std::size_t head = 0; head < shape.heads; ++head) {
        const std::size_t query = head * shape.head_width;
        const std::size_t key = width + head / (shape.heads / rotation.kv_heads) * shape.head_width;
        body(row, turn, HeadColumns{query, key, key + rotation.kv_heads * shape.head_width},
             HeadColumns{query, width + query, 2 * width + query});
      }
    }
  });
}

}  // namespace

void run_on_cpu(CpuContext& cpu, const Rotate& kernel) {
  for_each_turned_head(cpu, kernel.rotation, 1,
                       [&](std::size_t row, const Turn& turn, HeadColumns grouped, HeadColumns whole) {
                         const float* from = row_of(kernel.grouped, row);
                         float* to = row_of(kernel.qkv, row);
                         turn.apply(from + grouped.query, to + whole.query);
                         turn.apply(from + grouped.key, to + whole.key);
                         std::copy_n(from + grouped.value, kernel.rotation.shape.head_width,
                                     to + whole.value);
                       });
}

void run_on_cpu(CpuContext& cpu, const RotateBackward& kernel) {
  const AttentionShape& shape = kernel.rotation.shape;
  const std::size_t group_width = shape.width() / kernel.rotation.kv_heads;
  for_each_turned_head(
      cpu, kernel.rotation, -1,
      [&](std::size_t row, const Turn& turn, HeadColumns grouped, HeadColumns whole) {
        const float* from = row_of(kernel.d_qkv, row);
        float* to = row_of(kernel.d_grouped, row);
        turn.apply(from + whole.query, to + grouped.query);
        if (whole.query % group_width == 0) {
          std::fill_n(to + grouped.key, shape.head_width, 0.0F);
          std::fill_n(to + grouped.value, shape.head_width, 0.0F);
        }
        cpu.math->add(from + whole.key, to + grouped.key, to + grouped.key, shape.head_width);
        cpu.math->add(from + whole.value, to + grouped.value, to + grouped.value, shape.head_width);
        // A group's keys are turned back once, as a sum.
        if ((whole.query + shape.head_width) % group_width == 0)
          turn.apply(to + grouped.key, to + grouped.key);
      });
}

}  // namespace troupe::compute
