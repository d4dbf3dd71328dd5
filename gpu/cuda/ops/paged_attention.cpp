// Chooses how attention to a paged cache runs: in cuDNN if it takes the shape, and else in Troupe's kernel.
//
// PAGES-2 (few plans): cuDNN's plans do not depend on the lengths of sequences or of chunks.

#include <troupe/compute/ops/paged_attention.hpp>

#include <algorithm>
#include <array>
#include <cstdint>

#include "attention/fused_plans.hpp"
#include "attention/paged_shapes.hpp"
#include "cuda_ops.hpp"
#include "kernels/pages.hpp"

namespace troupe::gpu::kernels {
namespace {

bool suits_paged_plans(const compute::AttendToPages& op) {
  const compute::PagedRows& rows = op.rows;
  const auto is_aligned = [](const compute::Tensor& tensor) {
    return reinterpret_cast<std::uintptr_t>(tensor.data) % 16 == 0;
  };
  return rows.qkv.type == compute::DType::BF16 && rows.cache.keys.rows != 0 &&
         std::ranges::all_of(std::array{rows.qkv, rows.cache.keys, rows.cache.values, op.output}, is_aligned);
}

class PagedAttentionRunner {
 public:
  explicit PagedAttentionRunner(const CudaOps::Resources& gpu)
      : queue_{gpu.queue}, plans_{gpu.queue, gpu.compute_capability, gpu.warn} {}

  void run(const compute::AttendToPages& op) {
    if (op.output.rows == 0) return;
    if (suits_paged_plans(op) && try_cudnn(op)) {
      clear_padding_rows(queue_, op.rows.positions, op.output);
    } else {
      attend_to_pages(queue_, op);
    }
  }

 private:
  [[nodiscard]] bool try_cudnn(const compute::AttendToPages& op) {
    if (op.host_offsets.empty()) return try_plan(op, decoding_shape_of(op), {});
    return std::ranges::all_of(cut_into_tiles(op.host_offsets), [&](const QueryTiles& tiles) {
      return try_plan(op, prefill_shape_of(op, tiles.count), tiles);
    });
  }

  [[nodiscard]] bool try_plan(const compute::AttendToPages& op, const PagedShape& shape,
                              const QueryTiles& tiles) {
    PagedPlan* plan = plans_.find(shape);
    if (!plan) return false;
    const compute::PagedRows& rows = op.rows;
    const PagedLists lists = take_lists(shape);
    prepare_paged_run(queue_, rows, shape, tiles, lists);
    plan->run({rows.qkv.data, rows.cache.keys.data, rows.cache.values.data, op.output.data, lists});
    return true;
  }

  [[nodiscard]] PagedLists take_lists(const PagedShape& shape) {
    const auto sequences = static_cast<std::size_t>(shape.sequences);
    const compute::Tensor table =
        unplaced(compute::DType::I32, sequences, static_cast<std::size_t>(shape.table_cols));
    const compute::Tensor lengths = unplaced(compute::DType::I32, sequences, 1);
    const compute::Tensor offsets = unplaced(compute::DType::I32, sequences + 1, 2);  // Each has 64 bits.
    const auto placed = lists_.place<5>({table, lengths, lengths, offsets, offsets});
    return {static_cast<std::int32_t*>(placed[0].data), static_cast<std::int32_t*>(placed[1].data),
            static_cast<std::int32_t*>(placed[2].data), static_cast<std::int64_t*>(placed[3].data),
            static_cast<std::int64_t*>(placed[4].data)};
  }

  Queue& queue_;
  FusedPlans plans_;
  Scratch lists_;  ///< cuDNN's workspace is in the queue's scratch memory.
};

}  // namespace

void add_paged_attention_ops(CudaOps& ops) {
  ops.add<compute::StoreInPages>(store_in_pages);
  auto& runner = ops.make_state<PagedAttentionRunner>(ops.resources());
  ops.add_call<compute::AttendToPages>("calling cuDNN",
                                       [&runner](const compute::AttendToPages& op) { runner.run(op); });
}

}  // namespace troupe::gpu::kernels
