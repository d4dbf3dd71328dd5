#include <troupe/compute/ops/attention.hpp>

#include "cpu/attention_head.hpp"
#include "cpu/cpu_ops.hpp"

#include <algorithm>

namespace troupe::compute {
namespace {

/// Either form of attention, and where each of its heads lies.
class HeadMap {
 public:
  explicit HeadMap(const PackedAttention& op) : op_{op}, sequences_{op.sequences.count()} {}
  HeadMap(const AttentionShape& shape, const Tensor& qkv, const Tensor& statistics)
      : op_{.heads = {shape.heads, shape.heads, shape.head_width}, .qkv = qkv, .statistics = statistics},
        sequences_{shape.length == 0 ? 0 : shape.sequences},
        common_length_{shape.length} {}

  void forward(CpuContext& cpu, const Tensor& output) const {
    for_each_head(cpu, scratch_of(cpu, 0), [&](const Head& head, Place place, Panels panels) {
      head.forward(inputs(op_.qkv, place), columns(output, place, place.head), statistics(place), panels);
    });
    clear_padding(output);
    clear_padding(op_.statistics);
  }

  /// Where heads share a key, each writes its gradients to a buffer of its own. Those are then summed in a
  /// fixed order.
  void backward(CpuContext& cpu, const Tensor& d_output, const Tensor& d_qkv) const {
    const Heads& heads = op_.heads;
    const bool grouped = heads.keys != heads.queries;
    const std::size_t per_head_cols = grouped ? 2 * heads.query_cols() : 0;
    const std::span<float> scratch = scratch_of(cpu, end_row() * per_head_cols);
    const Tensor per_head{scratch.last(end_row() * per_head_cols).data(), DType::F32, end_row(),
                          per_head_cols};
    for_each_head(cpu, scratch, [&](const Head& head, Place place, Panels panels) {
      HeadTensors d_input = inputs(d_qkv, place);
      if (grouped) {
        d_input.keys = columns(per_head, place, place.head);
        d_input.values = columns(per_head, place, heads.queries + place.head);
      }
      head.backward(inputs(op_.qkv, place), statistics(place), columns(d_output, place, place.head), d_input,
                    panels);
    });
    if (grouped) sum_groups(cpu, per_head, d_qkv);
    clear_padding(d_qkv);
  }

 private:
  struct Place {
    std::size_t sequence = 0;
    std::size_t head = 0;
  };

  [[nodiscard]] bool is_packed() const { return !op_.sequences.host_offsets.empty(); }
  [[nodiscard]] std::size_t first_row(std::size_t sequence) const {
    return is_packed() ? op_.sequences.first_row(sequence) : sequence * common_length_;
  }
  [[nodiscard]] std::size_t length(std::size_t sequence) const {
    return first_row(sequence + 1) - first_row(sequence);
  }
  [[nodiscard]] std::size_t end_row() const { return first_row(sequences_); }

  [[nodiscard]] HeadColumns columns(const Tensor& tensor, Place place, std::size_t head) const {
    return {row_of(tensor, first_row(place.sequence)) + head * op_.heads.width, tensor.cols};
  }

  [[nodiscard]] HeadTensors inputs(const Tensor& qkv, Place place) const {
    const std::size_t key = op_.heads.queries + op_.heads.key_of(place.head);
    return {columns(qkv, place, place.head), columns(qkv, place, key),
            columns(qkv, place, key + op_.heads.keys)};
  }

  [[nodiscard]] HeadColumns statistics(Place place) const {
    const std::size_t heads = op_.heads.queries;
    float* first = row_of(op_.statistics) + first_row(place.sequence) * heads;
    return is_packed() ? HeadColumns{first + place.head, heads}
                       : HeadColumns{first + place.head * common_length_, 1};
  }

  [[nodiscard]] std::size_t floats_per_thread() const {
    std::size_t longest = 0;
    for (std::size_t sequence = 0; sequence < sequences_; ++sequence)
      longest = std::max(longest, length(sequence));
    return Panels::floats_needed(longest, op_.heads.width);
  }

  [[nodiscard]] std::span<float> scratch_of(CpuContext& cpu, std::size_t more) const {
    return cpu.scratch.take(floats_per_thread() * cpu.threads + more);
  }

  template <class Body>
  void for_each_head(const CpuContext& cpu, std::span<float> scratch, const Body& body) const {
    const Heads& heads = op_.heads;
    const std::size_t per_thread = floats_per_thread();
    cpu.parallel_for_dynamic(sequences_ * heads.queries, [&](std::size_t thread, std::size_t index) {
      const Place place{index / heads.queries, index % heads.queries};
      const std::size_t rows = length(place.sequence);
      body(Head{*cpu.math, rows, heads.width, op_.window}, place,
           Panels{rows, heads.width, &scratch[per_thread * thread]});
    });
  }

  void sum_groups(const CpuContext& cpu, const Tensor& per_head, const Tensor& d_qkv) const {
    const Heads& heads = op_.heads;
    cpu.parallel_for(per_head.rows, [&](Share share) {
      for (std::size_t row = share.begin; row < share.end; ++row) {
        float* sums = row_of(d_qkv, row) + heads.query_cols();
        std::fill_n(sums, 2 * heads.key_cols(), 0.0F);
        for (std::size_t head = 0; head < 2 * heads.queries; ++head) {
          float* sum = sums + heads.key_of(head) * heads.width;
          cpu.math->add(row_of(per_head, row) + head * heads.width, sum, sum, heads.width);
        }
      }
    });
  }

  void clear_padding(const Tensor& tensor) const {
    if (is_packed()) std::fill(row_of(tensor, end_row()), row_of(tensor, tensor.rows), 0.0F);
  }

  PackedAttention op_;
  std::size_t sequences_;
  std::size_t common_length_ = 0;  ///< If they are not packed.
};

void run_on_cpu(CpuContext& cpu, const PackedAttention& op) { HeadMap{op}.forward(cpu, op.output); }

void run_on_cpu(CpuContext& cpu, const PackedAttentionBackward& op) {
  HeadMap{op.forward}.backward(cpu, op.d_output, op.d_qkv);
}

void run_on_cpu(CpuContext& cpu, const Attention& op) {
  HeadMap{op.shape, op.qkv, op.statistics}.forward(cpu, op.output);
}

void run_on_cpu(CpuContext& cpu, const AttentionBackward& op) {
  HeadMap{op.shape, op.qkv, op.statistics}.backward(cpu, op.d_output, op.d_qkv);
}

}  // namespace

void add_attention_ops(CpuOps& ops) {
  ops.add_in_f32<PackedAttention>(run_on_cpu,
                                  [](PackedAttention& op) { return Operands{{&op.qkv}, {&op.output}}; });
  ops.add_in_f32<PackedAttentionBackward>(run_on_cpu, [](PackedAttentionBackward& op) {
    return Operands{{&op.forward.qkv, &op.d_output}, {&op.d_qkv}};
  });
  ops.add_in_f32<Attention>(run_on_cpu, [](Attention& op) { return Operands{{&op.qkv}, {&op.output}}; });
  ops.add_in_f32<AttentionBackward>(
      run_on_cpu, [](AttentionBackward& op) { return Operands{{&op.qkv, &op.d_output}, {&op.d_qkv}}; });
}

}  // namespace troupe::compute
