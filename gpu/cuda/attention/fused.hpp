#pragma once

#include <troupe/gpu/version.hpp>

#include <array>
#include <compare>
#include <cstdint>
#include <memory>

#include "queue.hpp"

/// cuDNN's causal attention in bf16, in cuDNN's own terms but without its heavy headers.
namespace troupe::gpu {

enum class FusedLayout : std::uint8_t {
  Dense,   ///< Every sequence has the shape's length.
  Padded,  ///< Every sequence has room for that length, and `lengths` says how much of it counts.
  Ragged,  ///< As Padded, but each sequence starts at an offset of its own. Forward only.
};

/// Everything that a plan depends on.
struct FusedShape {
  /// In elements, and in the order sequence, head, position, element.
  using Strides = std::array<std::int64_t, 4>;

  FusedLayout layout = FusedLayout::Dense;
  bool backward = false;
  std::int64_t sequences = 0;
  std::int64_t length = 0;
  std::int64_t query_heads = 0;
  std::int64_t key_heads = 0;
  std::int64_t width = 0;
  std::int64_t window = 0;       ///< If it is not 0, a row sees only this many rows, itself included.
  Strides qkv_strides{};         ///< Of the queries, keys and values, and of their gradients.
  Strides output_strides{};      ///< Of the output and its gradient.
  Strides statistics_strides{};  ///< The statistics are fp32, one for each query head and position.
  float scale = 1;

  auto operator<=>(const FusedShape&) const = default;
};

/// Where each sequence starts, and then where the last one ends, in elements.
struct RaggedOffsets {
  std::int64_t* qkv = nullptr;
  std::int64_t* output = nullptr;
  std::int64_t* statistics = nullptr;
};

struct FusedTensors {
  std::array<void*, 3> qkv{};
  void* output = nullptr;
  void* statistics = nullptr;
  void* d_output = nullptr;  ///< Backward only.
  std::array<void*, 3> d_qkv{};
  std::int32_t* lengths = nullptr;  ///< Unless the layout is Dense.
  RaggedOffsets offsets;            ///< If the layout is Ragged.
};

/// One shape's kernels, compiled.
class FusedPlan {
 public:
  virtual ~FusedPlan() = default;

  /// Every address is a multiple of 16, and outside the queue's scratch memory, which holds the workspace.
  virtual void run(const FusedTensors& tensors) = 0;
};

/// Everything that a plan for attention to a paged cache depends on. A page is [token][head][element]. The
/// queries of a sequence are its last positions.
struct PagedShape {
  std::int64_t sequences = 0;
  std::int64_t most_queries = 0;  ///< In one sequence.
  std::int64_t query_heads = 0;
  std::int64_t key_heads = 0;
  std::int64_t width = 0;
  std::int64_t window = 0;
  std::int64_t query_row_stride = 0;  ///< In elements. The output's rows have no gaps.
  std::int64_t pages = 0;
  std::int64_t page_tokens = 0;
  std::int64_t table_cols = 0;
  float scale = 1;

  /// Whether each sequence starts at an offset of its own. Otherwise each is one row.
  [[nodiscard]] bool is_ragged() const { return most_queries > 1; }

  auto operator<=>(const PagedShape&) const = default;
};

/// What cuDNN is told about the sequences of a paged shape.
struct PagedLists {
  std::int32_t* table = nullptr;  ///< [sequences, table_cols]
  std::int32_t* query_lengths = nullptr;
  std::int32_t* key_lengths = nullptr;
  // As in RaggedOffsets. Only a ragged plan reads them.
  std::int64_t* query_offsets = nullptr;
  std::int64_t* output_offsets = nullptr;
};

struct PagedTensors {
  void* queries = nullptr;
  void* keys = nullptr;
  void* values = nullptr;
  void* output = nullptr;
  PagedLists lists;
};

class PagedPlan {
 public:
  virtual ~PagedPlan() = default;

  /// Addresses are as for FusedPlan. It may read any place of any page in the table, and multiply it by 0.
  virtual void run(const PagedTensors& tensors) = 0;
};

class FusedAttention {
 public:
  virtual ~FusedAttention() = default;

  /// May take seconds. Throws Unsupported, with cuDNN's reason, for a shape that it does not take.
  /// The plan must not outlive this object.
  [[nodiscard]] virtual std::unique_ptr<FusedPlan> plan(const FusedShape& shape) = 0;
  [[nodiscard]] virtual std::unique_ptr<PagedPlan> plan(const PagedShape& shape) = 0;
};

/// Null if there is no cuDNN.
[[nodiscard]] std::unique_ptr<FusedAttention> make_fused_attention(Queue& queue, Version compute_capability);

}  // namespace troupe::gpu
