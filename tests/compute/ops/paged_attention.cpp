#include <troupe/compute/ops/paged_attention.hpp>

#include "compute/twins.hpp"

#include <numeric>

namespace troupe::testing {
namespace {

/// The first element of a position of a row's sequence, in the keys or in the values.
std::size_t place_in_pages(const PagedRows& rows, std::size_t row, std::size_t position) {
  const auto sequence = static_cast<std::size_t>(index_at(rows.sequences, row));
  const auto page = static_cast<std::size_t>(
      index_at(rows.page_table, sequence * rows.page_table.cols + position / page_tokens));
  return (page * page_tokens + position % page_tokens) * rows.heads.key_cols();
}

void run_twin(const StoreInPages& k) {
  const PagedRows& rows = k.rows;
  for (std::size_t r = 0; r < rows.qkv.rows; ++r) {
    if (index_at(rows.positions, r) < 0) continue;
    const std::size_t to = place_in_pages(rows, r, static_cast<std::size_t>(index_at(rows.positions, r)));
    for (std::size_t c = 0; c < rows.heads.key_cols(); ++c) {
      set(rows.cache.keys, to + c, get(rows.qkv, r, rows.heads.query_cols() + c));
      set(rows.cache.values, to + c, get(rows.qkv, r, rows.heads.query_cols() + rows.heads.key_cols() + c));
    }
  }
}

void run_twin(const AttendToPages& k) {
  const PagedRows& rows = k.rows;
  const std::size_t width = rows.heads.width;
  for (std::size_t index = 0; index < rows.qkv.rows * rows.heads.queries; ++index) {
    const std::size_t r = index / rows.heads.queries;
    const std::size_t head = index % rows.heads.queries;
    const std::size_t end = static_cast<std::size_t>(index_at(rows.positions, r)) + 1;
    std::vector<double> weights(k.window == 0 ? end : std::min(end, k.window));
    const auto cached = [&](const Tensor& table, std::size_t i, std::size_t c) {
      return get(table,
                 place_in_pages(rows, r, end - weights.size() + i) + rows.heads.key_of(head) * width + c);
    };
    for (std::size_t i = 0; i < weights.size(); ++i) {
      const double dot = sum_over(width, [&](std::size_t c) {
        return get(rows.qkv, r, head * width + c) * cached(rows.cache.keys, i, c);
      });
      weights[i] = dot / std::sqrt(static_cast<double>(width));
    }
    if (!weights.empty()) plain_softmax(weights);
    for (std::size_t c = 0; c < width; ++c) {
      set(k.output, r, head * width + c, sum_over(weights.size(), [&](std::size_t i) {
            return weights[i] * cached(rows.cache.values, i, c);
          }));
    }
  }
}

/// Sequences whose pages are interleaved in one cache, and which grow pass by pass.
class PagedSequences {
 public:
  PagedSequences(Trial& trial, const Heads& heads, std::size_t sequences, std::size_t longest)
      : trial_{trial}, heads_{heads}, lengths_(sequences) {
    const std::size_t width = round_up(longest, page_tokens) / page_tokens;
    std::vector<float> table(sequences * width);
    for (std::size_t i = 0; i < table.size(); ++i) {
      const std::size_t page = table.size() - 1 - (i % width * sequences + i / width);
      table[i] = static_cast<float>(page);
    }
    table_ = trial.upload(DType::I32, sequences, width, table);
    cache_ = {trial.opaque(table.size(), page_tokens * heads.key_cols()),
              trial.opaque(table.size(), page_tokens * heads.key_cols())};
  }

  /// Each sequence grows by its count of rows, and rows of padding follow.
  void prefill(const std::vector<std::size_t>& counts, std::size_t padding, std::size_t window) {
    std::vector<float> sequences;
    std::vector<float> positions;
    std::vector<std::int32_t> offsets{0};
    for (std::size_t sequence = 0; sequence < counts.size(); ++sequence) {
      for (std::size_t row = 0; row < counts[sequence]; ++row) {
        sequences.push_back(static_cast<float>(sequence));
        positions.push_back(static_cast<float>(lengths_[sequence]++));
      }
      offsets.push_back(static_cast<std::int32_t>(positions.size()));
    }
    sequences.resize(sequences.size() + padding, -1);
    positions.resize(sequences.size(), -1);
    run(sequences, positions, offsets, window);
  }

  /// The second sequence is padding.
  void decode(std::size_t window) {
    std::vector<float> sequences(lengths_.size(), -1);
    std::vector<float> positions(lengths_.size(), -1);
    for (std::size_t sequence = 0; sequence < lengths_.size(); ++sequence) {
      if (sequence == 1) continue;
      sequences[sequence] = static_cast<float>(sequence);
      positions[sequence] = static_cast<float>(lengths_[sequence]++);
    }
    run(sequences, positions, {}, window);
  }

 private:
  void run(const std::vector<float>& sequences, const std::vector<float>& positions,
           std::span<const std::int32_t> offsets, std::size_t window) {
    const std::size_t count = positions.size();
    const PagedRows rows{heads_,
                         trial_.working(count, heads_.qkv_cols(), 2),
                         trial_.upload(DType::I32, 1, count, sequences),
                         trial_.upload(DType::I32, 1, count, positions),
                         table_,
                         cache_};
    trial_.device().run(StoreInPages{rows});
    trial_.device().run(AttendToPages{rows, window, trial_.working(count, heads_.query_cols()), offsets});
  }

  Trial& trial_;
  Heads heads_;
  std::vector<std::size_t> lengths_;
  Tensor table_;
  PagedCache cache_;
};

}  // namespace

void try_paged_attention(Trial& trial, const Heads& heads, const std::vector<std::size_t>& prompts,
                         std::size_t window) {
  const std::size_t longest = prompts.empty() ? 0 : std::ranges::max(prompts);
  PagedSequences sequences{trial, heads, prompts.size(), longest + prompts.size() + 2};
  sequences.prefill(prompts, 0, window);
  sequences.decode(window);
  std::vector<std::size_t> chunks(prompts.size());
  std::iota(chunks.begin(), chunks.end(), 1);
  sequences.prefill(chunks, 2, window);
  sequences.decode(window);
}

void add_paged_attention_twins(Twins& twins) {
  twins.add<StoreInPages>(run_twin);
  twins.add<AttendToPages>(run_twin);
  twins.add_scenario("paged attention", [](Trial& trial, const TrialSizes& sizes) {
    const AttentionShape& shape = sizes.attention;
    std::vector<std::size_t> prompts(shape.sequences, 2);
    if (!prompts.empty()) prompts.front() = shape.length;
    try_paged_attention(trial, {shape.heads, 1, shape.head_width}, prompts, 0);
    try_paged_attention(trial, {2, 2, shape.head_width}, prompts, 19);
  });
}

}  // namespace troupe::testing
