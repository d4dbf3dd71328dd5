// Chooses how attention runs. docs/gpu.md has a table of the ways.
//
// ATTENTION-1 (same bits): the choice depends on the op's arguments and the GPU, and never on earlier calls.
// ATTENTION-2 (few plans): the cuDNN plans of PackedAttention depend on its bounds, and not on its lengths.
// ATTENTION-3 (small workspace): no memory is sized for `most_sequences * most_length` rows that a batch
// lacks.
//
// A ragged backward plan would break the last rule. cuDNN's deterministic one keeps a square of scores for
// each of `most_sequences`: 64 GiB for 256 sequences of 2048 with 32 heads. So the backward pass pads.

#include <troupe/compute/ops/attention.hpp>

#include <algorithm>
#include <cstdint>

#include "attention/fused_plans.hpp"
#include "attention/fused_shapes.hpp"
#include "attention/sequence_groups.hpp"
#include "attention/unfused.hpp"
#include "cuda_ops.hpp"
#include "kernels/attention.hpp"

namespace troupe::gpu::kernels {
namespace {

using compute::DType;
using compute::PackedAttention;
using compute::PackedSequences;

/// Without cuDNN, a shorter bucket costs only cheap plans.
constexpr std::size_t shortest_unfused_bucket = 8;

/// Up to here, unfused attention over one sequence takes far less time than a plan takes to compile.
constexpr std::size_t longest_short_prompt = 1024;

bool is_aligned_for_cudnn(const AttentionTensors& tensors) {
  return std::ranges::all_of(
      std::array{tensors.qkv, tensors.output, tensors.statistics, tensors.d_output, tensors.d_qkv},
      [](const Tensor& tensor) { return reinterpret_cast<std::uintptr_t>(tensor.data) % 16 == 0; });
}

bool is_full(const PackedSequences& sequences) {
  return sequences.count() == sequences.most_sequences &&
         sequences.end_row() == sequences.count() * sequences.most_length;
}

/// cuDNN takes about a second to compile a shape. A lone sequence whose length is not round is most likely
/// being generated, and will be longer next time.
bool is_worth_compiling(const DenseBatch& batch) {
  return batch.sequences > 1 || batch.length % fused_tile == 0;
}

/// The plans for packed sequences serve later batches too, so only a short prompt goes without.
bool is_worth_compiling(const PackedSequences& sequences) {
  const std::size_t rows = sequences.end_row();
  return sequences.count() > 1 || rows > longest_short_prompt ||
         (is_full(sequences) && rows % fused_tile == 0);
}

class AttentionRunner {
 public:
  explicit AttentionRunner(const CudaOps::Resources& gpu)
      : queue_{gpu.queue},
        gemm_{gpu.gemm},
        plans_{gpu.queue, gpu.compute_capability, gpu.warn},
        // On these chips cuDNN cannot pack the statistics, and unpacked ones would break ATTENTION-3.
        has_ragged_plans_{gpu.compute_capability.major != 8 && gpu.compute_capability.major != 12} {}

  void run(const compute::AttentionShape& shape, const AttentionTensors& tensors) {
    if (shape.rows() == 0) return;
    const DenseBatch batch{
        shape.sequences, shape.length, {shape.heads, shape.heads, shape.head_width}, 0, tensors};
    run_dense(batch,
              tensors.qkv.type == DType::BF16 && is_worth_compiling(batch) && is_aligned_for_cudnn(tensors));
  }

  void run(const PackedAttention& op, const AttentionTensors& tensors) {
    const PackedSequences& sequences = op.sequences;
    clear_padding(tensors, sequences.end_row());
    if (sequences.count() == 0) return;
    const bool fused = op.qkv.type == DType::BF16 && is_worth_compiling(sequences);
    const bool in_place = is_aligned_for_cudnn(tensors);
    // A dense plan takes only this length, and can be cut down to size only if it is a multiple of 4.
    const bool suits_dense_plan = sequences.most_length % (sequences.count() > 1 ? 4 : fused_tile) == 0;
    if (is_full(sequences) && (!fused || (in_place && suits_dense_plan))) {
      run_full(op, tensors, fused);
    } else if (!(fused && in_place && try_ragged(op, tensors))) {
      run_padded(op, tensors, fused);
    }
  }

 private:
  void clear_padding(const AttentionTensors& tensors, std::size_t first_row) const {
    const auto clear = [&](const Tensor& result) {
      queue_.clear(result.slice_rows(first_row, result.rows - first_row));
    };
    if (tensors.is_backward()) {
      clear(tensors.d_qkv);
    } else {
      clear(tensors.output);
      clear(tensors.statistics);
    }
  }

  void run_dense(const DenseBatch& batch, bool fused) {
    const bool backward = batch.tensors.is_backward();
    // Up to cuDNN 9.15 the front end would add these lengths itself, from host memory that a graph cannot
    // keep.
    const bool needs_lengths = backward && batch.length % fused_tile != 0;
    const FusedShape shape =
        dense_shape_of(batch, needs_lengths ? FusedLayout::Padded : FusedLayout::Dense, backward);
    FusedPlan* plan = fused ? plans_.find(shape) : nullptr;
    if (!plan) {
      attend_unfused(queue_, gemm_, batch);
      return;
    }
    const std::size_t count = needs_lengths ? static_cast<std::size_t>(shape.sequences) : 0;
    const Tensor lengths{needs_lengths ? take_lengths(count) : nullptr, DType::I32, 1, count};
    write_equal_lengths(queue_, batch.length, lengths);
    run_dense_plan(*plan, shape, batch, static_cast<std::int32_t*>(lengths.data));
  }

  /// A full batch is dense as it lies, apart from its statistics.
  void run_full(const PackedAttention& op, const AttentionTensors& tensors, bool fused) {
    const std::size_t length = op.sequences.most_length;
    const Tensor by_row = op.statistics.slice_rows(0, op.sequences.end_row());
    const Tensor by_head = staging_.place<1>({unplaced(DType::F32, 1, by_row.size())})[0];
    DenseBatch batch{op.sequences.count(), length, op.heads, op.window, tensors};
    batch.tensors.statistics = by_head;
    if (tensors.is_backward()) transpose_each(queue_, by_row, length, op.heads.queries, by_head);
    run_dense(batch, fused);
    if (!tensors.is_backward()) transpose_each(queue_, by_head, op.heads.queries, length, by_row);
  }

  [[nodiscard]] bool try_ragged(const PackedAttention& op, const AttentionTensors& tensors) {
    if (tensors.is_backward() || !has_ragged_plans_) return false;
    FusedPlan* plan = plans_.find(ragged_shape_of(op));
    if (!plan) return false;
    const std::size_t most_sequences = op.sequences.most_sequences;
    const std::size_t stride =
        compute::round_up(most_sequences + 1, 2);  // Keeps each list aligned to 16 bytes.
    auto* offsets = static_cast<std::int64_t*>(staging_.take(3 * stride * sizeof(std::int64_t)));
    const FusedTensors ragged{.qkv = qkv_parts(op.qkv, op.heads),
                              .output = op.output.data,
                              .statistics = op.statistics.data,
                              .lengths = take_lengths(most_sequences),
                              .offsets = {offsets, offsets + stride, offsets + 2 * stride}};
    write_ragged_layout(queue_, op, ragged.lengths, ragged.offsets);
    plan->run(ragged);
    return true;
  }

  void run_padded(const PackedAttention& op, const AttentionTensors& tensors, bool fused) {
    const PackedSequences& sequences = op.sequences;
    const bool backward = tensors.is_backward();
    LengthBuckets buckets{fused_tile, sequences.most_length};
    fused = fused && plans_.find(padded_shape_of(op, buckets.next_below(sequences), backward)) != nullptr;
    if (!fused) buckets = {shortest_unfused_bucket, sequences.most_length};

    // The longest come first, so that scratch memory seldom grows twice.
    for (std::size_t length = buckets.next_below(sequences); length != 0;
         length = buckets.next_below(sequences, length)) {
      const FusedShape shape = padded_shape_of(op, length, backward);
      FusedPlan* plan = fused ? plans_.find(shape) : nullptr;
      const auto slots = static_cast<std::size_t>(shape.sequences);
      for_each_group(sequences, buckets, length, slots, [&](SequenceGroup group) {
        // A cuDNN plan has a fixed number of slots. For cuBLAS, a few numbers keep the plans few.
        group.slots = plan ? slots : std::min(std::bit_ceil(group.slots), slots);
        run_group(op, tensors, group, plan, shape);
      });
    }
  }

  /// With no plan, it runs unfused.
  void run_group(const PackedAttention& op, const AttentionTensors& packed, const SequenceGroup& group,
                 FusedPlan* plan, const FusedShape& shape) {
    const std::size_t rows = group.slots * group.length;
    const auto like = [&](const Tensor& tensor) { return unplaced(tensor.type, rows, tensor.cols); };
    const auto placed = staging_.place<5>({like(packed.qkv), like(packed.output), like(packed.statistics),
                                           like(packed.d_output), like(packed.d_qkv)});
    const DenseBatch batch{group.slots,
                           group.length,
                           op.heads,
                           op.window,
                           {placed[0], placed[1], placed[2], placed[3], placed[4]}};
    pad_inputs(queue_, group, packed, batch.tensors);
    if (plan) {
      std::int32_t* lengths = take_lengths(group.slots);
      write_slot_lengths(queue_, group, lengths);
      run_dense_plan(*plan, shape, batch, lengths);
    } else {
      attend_unfused(queue_, gemm_, batch);
    }
    unpad_results(queue_, group, batch.tensors, packed);
  }

  [[nodiscard]] std::int32_t* take_lengths(std::size_t count) {
    return static_cast<std::int32_t*>(
        lengths_.take(compute::round_up(count * sizeof(std::int32_t), compute::alignment)));
  }

  Queue& queue_;
  GemmEngine& gemm_;
  FusedPlans plans_;
  bool has_ragged_plans_;
  // These hold the inputs of cuDNN or of the unfused pass, which use the queue's scratch memory themselves.
  Scratch staging_;
  Scratch lengths_;
};

}  // namespace

void add_attention_ops(CudaOps& ops) {
  constexpr const char* action = "calling cuBLAS or cuDNN";
  auto& runner = ops.make_state<AttentionRunner>(ops.resources());
  ops.add_call<PackedAttention>(
      action, [&runner](const PackedAttention& op) { runner.run(op, {op.qkv, op.output, op.statistics}); });
  ops.add_call<compute::PackedAttentionBackward>(
      action, [&runner](const compute::PackedAttentionBackward& op) {
        const PackedAttention& forward = op.forward;
        runner.run(forward, {forward.qkv, forward.output, forward.statistics, op.d_output, op.d_qkv});
      });
  ops.add_call<compute::Attention>(action, [&runner](const compute::Attention& op) {
    runner.run(op.shape, {op.qkv, op.output, op.statistics});
  });
  ops.add_call<compute::AttentionBackward>(action, [&runner](const compute::AttentionBackward& op) {
    runner.run(op.shape, {op.qkv, op.output, op.statistics, op.d_output, op.d_qkv});
  });
}

}  // namespace troupe::gpu::kernels
