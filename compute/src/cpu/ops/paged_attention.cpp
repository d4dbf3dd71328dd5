#include <troupe/compute/ops/paged_attention.hpp>
#include <troupe/runtime/error.hpp>

#include "cpu/cpu_ops.hpp"
#include "cpu/page_math.hpp"

#include <algorithm>

namespace troupe::compute {
namespace {

/// Finds rows in the pages. It checks every index, since a CPU can afford to.
class PageIndex {
 public:
  explicit PageIndex(const PagedRows& rows)
      : table_width_{rows.page_table.cols},
        table_{indices_below(rows.page_table, rows.cache.keys.rows)},
        positions_{indices_below(rows.positions, table_width_ * page_tokens)},
        sequences_{indices_below(rows.sequences, rows.page_table.rows)} {
    if (std::ranges::any_of(table_, [](std::int32_t page) { return page < 0; }))
      throw InvalidArgument{"a page table has a negative entry"};
    for (std::size_t row = 0; row < sequences_.size(); ++row) {
      if (sequences_[row] < 0 && !is_padding(row))
        throw InvalidArgument{"a row that has a position needs a sequence"};
    }
  }

  [[nodiscard]] bool is_padding(std::size_t row) const { return positions_[row] < 0; }
  [[nodiscard]] std::size_t position(std::size_t row) const {
    return static_cast<std::size_t>(positions_[row]);
  }
  [[nodiscard]] const std::int32_t* pages(std::size_t row) const {
    return &table_[static_cast<std::size_t>(sequences_[row]) * table_width_];
  }

 private:
  std::size_t table_width_;
  std::span<const std::int32_t> table_;
  std::span<const std::int32_t> positions_;
  std::span<const std::int32_t> sequences_;
};

template <class Element>
void store_row_in_page(const PagedRows& rows, const PageIndex& index, std::size_t row) {
  const Heads& heads = rows.heads;
  const auto page = static_cast<std::size_t>(index.pages(row)[index.position(row) / page_tokens]);
  const std::size_t slot = index.position(row) % page_tokens;
  const Element* key = static_cast<Element*>(rows.qkv.data) + row * rows.qkv.cols + heads.query_cols();
  auto* keys = static_cast<Element*>(rows.cache.keys.slice_rows(page, 1).data);
  auto* values = static_cast<Element*>(rows.cache.values.slice_rows(page, 1).data);
  for (std::size_t col = 0; col < heads.key_cols(); ++col) keys[col * page_tokens + slot] = key[col];
  for (std::size_t head = 0; head < heads.keys; ++head) {
    std::copy_n(key + heads.key_cols() + head * heads.width, heads.width,
                values + (head * page_tokens + slot) * heads.width);
  }
}

void run_on_cpu(CpuContext& cpu, const StoreInPages& op) {
  const PageIndex index{op.rows};
  const auto store = op.rows.qkv.type == DType::F32 ? store_row_in_page<float> : store_row_in_page<BFloat16>;
  cpu.parallel_for(op.rows.qkv.rows, [&](Share share) {
    for (std::size_t row = share.begin; row < share.end; ++row) {
      if (!index.is_padding(row)) store(op.rows, index, row);
    }
  });
}

void run_on_cpu(CpuContext& cpu, const AttendToPages& op) {
  const PageIndex index{op.rows};
  const Heads& heads = op.rows.heads;
  const std::size_t rows = op.output.rows;
  const std::size_t group_size = heads.queries / heads.keys;
  const std::size_t per_thread = group_size * op.rows.page_table.cols * page_tokens;
  const std::span<float> scores = cpu.scratch.take(per_thread * cpu.threads);
  cpu.parallel_for_dynamic(rows * heads.keys, [&](std::size_t thread, std::size_t item) {
    // Neighbouring items have the same key head, so the rows of a prompt find its keys in the cache.
    const std::size_t row = item % rows;
    const std::size_t key_head = item / rows;
    const std::size_t first_col = key_head * group_size * heads.width;
    float* output = row_of(op.output, row) + first_col;
    if (index.is_padding(row)) {
      std::fill_n(output, group_size * heads.width, 0.0F);
      return;
    }
    const std::size_t end = index.position(row) + 1;
    attend_in_pages(*cpu.math, {.queries = row_of(op.rows.qkv, row) + first_col,
                                .count = group_size,
                                .width = heads.width,
                                .cache = &op.rows.cache,
                                .head_start = key_head * page_tokens * heads.width,
                                .pages = index.pages(row),
                                .first = op.window == 0 ? 0 : end - std::min(op.window, end),
                                .end = end,
                                .scores = &scores[per_thread * thread],
                                .output = output});
  });
}

}  // namespace

void add_paged_attention_ops(CpuOps& ops) {
  ops.add<StoreInPages>(run_on_cpu);
  ops.add_in_f32<AttendToPages>(run_on_cpu,
                                [](AttendToPages& op) { return Operands{{&op.rows.qkv}, {&op.output}}; });
}

}  // namespace troupe::compute
