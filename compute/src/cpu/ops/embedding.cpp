#include <troupe/compute/ops/embedding.hpp>

#include "cpu/cpu_ops.hpp"
#include "cpu/packed_linear.hpp"

#include <cstring>

namespace troupe::compute {
namespace {

void run_on_cpu(CpuContext& cpu, const Embed& op) {
  const auto tokens = indices_below(op.tokens, op.token_table.rows);
  const auto positions = indices_below(op.positions, op.position_table.rows);
  const std::size_t cols = op.output.cols;
  const std::span<float> scratch = cpu.scratch.take(cols * cpu.threads);
  cpu.parallel_for(op.output.rows, [&](Share share) {
    const auto row_at = [&](const Tensor& table, bool packed, std::int32_t index) {
      if (!packed) return table.slice_rows(static_cast<std::size_t>(index), 1);
      const Tensor copy{scratch.data() + cols * share.thread, table.type, 1, cols};
      unpack_row(table, static_cast<std::size_t>(index), copy);
      return copy;
    };
    for (std::size_t row = share.begin; row < share.end; ++row) {
      const Tensor output = op.output.slice_rows(row, 1);
      if (tokens[row] < 0) {
        std::memset(output.data, 0, output.bytes());
      } else {
        cpu.math->convert(row_at(op.token_table, op.packed_token_table, tokens[row]), output);
      }
      if (!positions.empty() && positions[row] >= 0)
        cpu.math->accumulate(row_at(op.position_table, op.packed_position_table, positions[row]).data,
                             output);
    }
  });
}

void run_on_cpu(CpuContext& cpu, const EmbedBackward& op) {
  const auto indices = indices_below(op.indices, op.d_table.rows);
  // Indices repeat, so threads divide the columns.
  cpu.parallel_for(op.d_output.cols, [&](Share share) {
    for (std::size_t row = 0; row < indices.size(); ++row) {
      if (indices[row] < 0) continue;
      float* total = row_of(op.d_table, static_cast<std::size_t>(indices[row])) + share.begin;
      cpu.math->add(row_of(op.d_output, row) + share.begin, total, total, share.size());
    }
  });
}

}  // namespace

void add_embedding_ops(CpuOps& ops) {
  ops.add<Embed>(run_on_cpu);
  ops.add_in_f32<EmbedBackward>(run_on_cpu, [](EmbedBackward& op) { return Operands{{&op.d_output}, {}}; });
}

}  // namespace troupe::compute
