#include <troupe/compute/ops/attention.hpp>

#include "compute/twins.hpp"

namespace troupe::testing {
namespace {

/// One query of one head, and how much it attends to each row that it sees.
struct PlainQuery {
  PlainQuery(const PackedAttention& k, std::size_t own_row, std::size_t head, std::size_t sequence_start)
      : row{own_row},
        first_row{k.window == 0 || row - sequence_start < k.window ? sequence_start : row + 1 - k.window},
        query{head * k.heads.width},
        key{k.heads.query_cols() + k.heads.key_of(head) * k.heads.width},
        value{key + k.heads.key_cols()},
        scale{1 / std::sqrt(static_cast<double>(k.heads.width))} {
    for (std::size_t other = first_row; other <= row; ++other) {
      weights.push_back(scale * sum_over(k.heads.width, [&](std::size_t c) {
                          return get(k.qkv, row, query + c) * get(k.qkv, other, key + c);
                        }));
    }
    log_sum = plain_softmax(weights);
  }

  std::size_t row;
  std::size_t first_row;
  std::size_t query;  ///< The first column of this head's query, and of its output.
  std::size_t key;
  std::size_t value;
  double scale;
  std::vector<double> weights;
  double log_sum = 0;
};

template <class Body>
void for_each_query(const PackedAttention& k, const Body& body) {
  for (std::size_t sequence = 0; sequence < k.sequences.count(); ++sequence) {
    const std::size_t start = k.sequences.first_row(sequence);
    for (std::size_t row = start; row < k.sequences.first_row(sequence + 1); ++row) {
      for (std::size_t head = 0; head < k.heads.queries; ++head) body(PlainQuery{k, row, head, start});
    }
  }
}

void run_twin(const PackedAttention& k) {
  for (const Tensor& result : {k.output, k.statistics}) {
    for (std::size_t i = 0; i < result.size(); ++i) set(result, i, 0);
  }
  for_each_query(k, [&](const PlainQuery& q) {
    set(k.statistics, q.row, q.query / k.heads.width, q.log_sum);
    for (std::size_t c = 0; c < k.heads.width; ++c) {
      set(k.output, q.row, q.query + c, sum_over(q.weights.size(), [&](std::size_t i) {
            return q.weights[i] * get(k.qkv, q.first_row + i, q.value + c);
          }));
    }
  });
}

void run_twin(const PackedAttentionBackward& k) {
  const Tensor& qkv = k.forward.qkv;
  const std::size_t width = k.forward.heads.width;
  std::vector<double> d_qkv(qkv.size());
  for_each_query(k.forward, [&](const PlainQuery& q) {
    const auto d_weight = [&](std::size_t i) {
      return sum_over(width, [&](std::size_t c) {
        return get(k.d_output, q.row, q.query + c) * get(qkv, q.first_row + i, q.value + c);
      });
    };
    const double mean = sum_over(q.weights.size(), [&](std::size_t i) { return q.weights[i] * d_weight(i); });
    for (std::size_t i = 0; i < q.weights.size(); ++i) {
      const std::size_t other = q.first_row + i;
      const double d_score = q.weights[i] * (d_weight(i) - mean) * q.scale;
      for (std::size_t c = 0; c < width; ++c) {
        d_qkv[q.row * qkv.cols + q.query + c] += d_score * get(qkv, other, q.key + c);
        d_qkv[other * qkv.cols + q.key + c] += d_score * get(qkv, q.row, q.query + c);
        d_qkv[other * qkv.cols + q.value + c] += q.weights[i] * get(k.d_output, q.row, q.query + c);
      }
    }
  });
  for (std::size_t i = 0; i < d_qkv.size(); ++i) set(k.d_qkv, i, d_qkv[i]);
}

/// Attention or its backward op, as sequences that are packed.
struct AsPacked {
  template <class Op>
  explicit AsPacked(const Op& k) : offsets(k.shape.sequences + 1), statistics(k.statistics.size()) {
    for (std::size_t i = 0; i < offsets.size(); ++i)
      offsets[i] = static_cast<std::int32_t>(i * k.shape.length);
    op = {.sequences = {.host_offsets = offsets},
          .heads = {k.shape.heads, k.shape.heads, k.shape.head_width},
          .qkv = k.qkv,
          .output = k.output,
          .statistics = {statistics.data(), DType::F32, k.qkv.rows, k.shape.heads}};
  }

  std::vector<std::int32_t> offsets;
  std::vector<float> statistics;
  PackedAttention op;
};

void run_twin(const Attention& k) {
  const AsPacked packed{k};
  run_twin(packed.op);
  const auto& [sequences, length, heads, head_width] = k.shape;
  for (std::size_t i = 0; i < k.statistics.size(); ++i) {
    set(k.statistics, i,
        get(packed.op.statistics, i / (heads * length) * length + i % length, i / length % heads));
  }
}

void run_twin(const AttentionBackward& k) {
  run_twin(PackedAttentionBackward{AsPacked{k}.op, k.d_output, k.d_qkv});
}

}  // namespace

void try_attention(Trial& trial, const AttentionShape& shape) {
  const Attention forward{shape, trial.working(shape.rows(), 3 * shape.width(), 2),
                          trial.working(shape.rows(), shape.width()),
                          trial.uniform(DType::F32, shape.sequences * shape.heads, shape.length)};
  trial.device().run(forward);
  trial.device().run(AttentionBackward{shape, forward.qkv, forward.output, forward.statistics,
                                       trial.working(shape.rows(), shape.width()),
                                       trial.working(shape.rows(), 3 * shape.width())});
}

void try_packed_attention(Trial& trial, const PackedTrial& shape) {
  std::vector<std::int32_t> offsets{0};
  for (const std::size_t length : shape.lengths)
    offsets.push_back(offsets.back() + static_cast<std::int32_t>(length));
  const std::size_t rows = static_cast<std::size_t>(offsets.back()) + shape.padding;
  const Heads& heads = shape.heads;
  const PackedSequences sequences{
      .offsets = trial.upload(DType::I32, 1, offsets.size(), {offsets.begin(), offsets.end()}),
      .host_offsets = offsets,
      .most_sequences = std::max(shape.most_sequences, shape.lengths.size()),
      .most_length = std::max(shape.most_length, shape.lengths.empty() ? 1 : std::ranges::max(shape.lengths)),
      .most_rows = std::max(shape.most_rows, rows)};
  const PackedAttention forward{sequences,
                                heads,
                                shape.window,
                                trial.working(rows, heads.qkv_cols(), 2),
                                trial.working(rows, heads.query_cols()),
                                trial.uniform(DType::F32, rows, heads.queries)};
  trial.device().run(forward);
  trial.device().run(PackedAttentionBackward{forward, trial.working(rows, heads.query_cols()),
                                             trial.working(rows, heads.qkv_cols())});
}

void try_packings(Trial& trial, const AttentionShape& shape) {
  const auto& [sequences, length, heads, width] = shape;
  try_packed_attention(trial, {.heads = {heads, heads, width}, .lengths = std::vector(sequences, length)});
  try_packed_attention(
      trial,
      {.heads = {2 * heads, heads, width}, .lengths = {3, length, 1}, .padding = 2, .most_sequences = 4});
  try_packed_attention(trial, {.heads = {2, 1, width}, .lengths = {length, 2}, .window = length / 4 + 1});
}

void add_attention_twins(Twins& twins) {
  twins.add<PackedAttention>(run_twin);
  twins.add<PackedAttentionBackward>(run_twin);
  twins.add<Attention>(run_twin);
  twins.add<AttentionBackward>(run_twin);
  twins.add_scenario("attention",
                     [](Trial& trial, const TrialSizes& sizes) { try_attention(trial, sizes.attention); });
  twins.add_scenario("packed attention",
                     [](Trial& trial, const TrialSizes& sizes) { try_packings(trial, sizes.attention); });
}

}  // namespace troupe::testing
