#include "execution/exchange_tasks.hpp"

#include "columns.hpp"
#include "execution/aggregate.hpp"

#include <arrow/compute/api_vector.h>

#include <numeric>
#include <random>

namespace troupe::datasets::detail {
namespace {

using RowList = std::vector<std::int64_t>;

/// Draws that are the same with every standard library, which its distributions are not. A saved Position
/// relies on them.
class Draws {
 public:
  Draws(std::uint64_t seed, std::uint64_t stream) {
    std::seed_seq words{seed, seed >> 32U, stream, stream >> 32U};
    engine_.seed(words);
  }
  std::uint64_t below(std::uint64_t end) {
    return static_cast<std::uint64_t>(static_cast<__uint128_t>(engine_()) * end >> 64U);
  }

 private:
  std::mt19937_64 engine_;
};

RowList row_numbers(std::int64_t first, std::int64_t count) {
  RowList rows(count);
  std::iota(rows.begin(), rows.end(), first);
  return rows;
}

Batch load_all(const std::vector<Piece>& pieces) {
  std::vector<Batch> batches(pieces.size());
  std::ranges::transform(pieces, batches.begin(), &Piece::load);
  return concatenate(std::move(batches));
}

/// With `first_row`, a sort's keys end in the row's number, so that many equal keys can be divided too.
Batch keys_of(const Exchange& exchange, const Batch& batch, std::optional<std::int64_t> first_row) {
  std::vector<Column> columns;
  columns.reserve(exchange.keys.size() + 1);
  for (const SortKey& key : exchange.keys) columns.push_back(key_column(batch, key.column));
  if (first_row && exchange.kind == Operator::Sort)
    columns.push_back(column_of(row_numbers(*first_row, batch->num_rows())));
  std::vector<std::string> names(columns.size());
  for (std::size_t i = 0; i < names.size(); ++i) names[i] = std::to_string(i);
  return batch_of(names, columns, batch->num_rows());
}

RowList sorted_rows(const Exchange& exchange, const Batch& keys) {
  arrow::compute::SortOptions options;
  for (int i = 0; i < keys->num_columns(); ++i) {
    const bool descending = std::cmp_less(i, exchange.keys.size()) && exchange.keys[i].descending;
    options.sort_keys.emplace_back(
        i, descending ? arrow::compute::SortOrder::Descending : arrow::compute::SortOrder::Ascending);
  }
  const Column order = must(arrow::compute::SortIndices(keys, options), "sort");
  const auto* rows = order->data()->GetValues<std::int64_t>(1);
  return {rows, rows + order->length()};
}

/// The pieces' rows in order, with small pieces joined.
std::vector<Batch> load_in_runs(const std::vector<Piece>& pieces) {
  constexpr std::uint64_t least_bytes = 2U << 20U;
  std::vector<Batch> runs;
  std::uint64_t bytes = 0;
  for (auto first = pieces.begin(), end = first; end != pieces.end();) {
    bytes += (end++)->bytes;
    if (bytes < least_bytes && end != pieces.end()) continue;
    runs.push_back(load_all({std::exchange(first, end), end}));
    bytes = 0;
  }
  return runs;
}

std::vector<RowList> deal_at_random(const Exchange& exchange, Draws& draws, std::int64_t rows) {
  std::vector<RowList> partitions(exchange.partitions);
  for (std::int64_t row = 0; row < rows; ++row) partitions[draws.below(partitions.size())].push_back(row);
  return partitions;
}

/// Sorting the bounds in among the keys shows where to cut, whatever their types.
std::vector<RowList> deal_by_key(const Exchange& exchange, const Batch& keys, const Batch& bounds) {
  std::vector<RowList> partitions(exchange.partitions);
  std::size_t partition = 0;
  for (const std::int64_t row : sorted_rows(exchange, concatenate({keys, bounds}))) {
    if (row < keys->num_rows()) {
      partitions[partition].push_back(row);
    } else {
      ++partition;
    }
  }
  return partitions;
}

RowList shuffled_rows(std::int64_t count, Draws draws) {
  RowList rows = row_numbers(0, count);
  for (std::size_t left = rows.size(); left > 1; --left) std::swap(rows[left - 1], rows[draws.below(left)]);
  return rows;
}

}  // namespace

void sample_task(Context& context, Yield<Parcel>& yield, const Exchange& exchange, const InputGroup& group,
                 std::uint64_t stride) {
  const Chain nothing;
  Emitter emit{context, yield, nothing};
  Draws draws{0, static_cast<std::uint64_t>(group.first_row)};
  std::vector<Batch> samples;
  std::int64_t first_row = group.first_row;
  for (const Piece& piece : group.pieces) {
    RowList rows(piece.rows() == 0 ? 0 : piece.bytes / stride + 1);
    for (std::int64_t& row : rows) row = static_cast<std::int64_t>(draws.below(piece.rows()));
    samples.push_back(take(keys_of(exchange, piece.load(), first_row), column_of(rows)));
    first_row += piece.rows();
  }
  emit(concatenate(std::move(samples)));
}

Batch choose_bounds(const Exchange& exchange, const Batch& samples) {
  const RowList order = sorted_rows(exchange, samples);
  RowList chosen;
  for (std::uint64_t cut = 1; cut < exchange.partitions && !order.empty(); ++cut) {
    chosen.push_back(order[cut * order.size() / exchange.partitions]);
  }
  return take(samples, column_of(chosen));
}

void scatter_task(Context& context, Yield<Parcel>& yield, const Exchange& exchange, const InputGroup& group,
                  const std::optional<Block>& bounds) {
  const Chain nothing;
  Emitter emit{context, yield, nothing};
  // Groups grow with the input. Dealing one run at a time keeps the cost of a row the same, and in the cache.
  const std::vector<Batch> runs = load_in_runs(group.pieces);
  Draws draws{exchange.seed, 2 * static_cast<std::uint64_t>(group.first_row)};
  std::vector<std::vector<RowList>> deals;
  deals.reserve(runs.size());
  std::int64_t first_row = group.first_row;
  for (const Batch& run : runs) {
    deals.push_back(bounds ? deal_by_key(exchange, keys_of(exchange, run, first_row), bounds->batch())
                           : deal_at_random(exchange, draws, run->num_rows()));
    first_row += run->num_rows();
  }
  for (std::uint64_t partition = 0; partition < exchange.partitions; ++partition) {
    std::vector<Batch> parts(runs.size());
    for (std::size_t i = 0; i < runs.size(); ++i) parts[i] = take(runs[i], column_of(deals[i][partition]));
    emit(concatenate(std::move(parts)));
  }
}

void gather_task(Context& context, Yield<Parcel>& yield, const Chain& chain, const Exchange& exchange,
                 const std::vector<Piece>& pieces) {
  Emitter emit{context, yield, chain};
  Batch batch = load_all(pieces);
  if (exchange.kind == Operator::Repartition) {
    emit(batch);
    return;
  }
  if (exchange.kind == Operator::Group) batch = merge_aggregates(batch, exchange.keys, exchange.aggregates);
  const Column order =
      column_of(exchange.kind == Operator::Shuffle
                    ? shuffled_rows(batch->num_rows(), Draws{exchange.seed, 2 * chain.task + 1})
                    : sorted_rows(exchange, keys_of(exchange, batch, std::nullopt)));
  std::uint64_t bytes = 0;
  for (const Piece& piece : pieces) bytes += piece.bytes;
  const std::int64_t rows =
      order->length() / static_cast<std::int64_t>(bytes / ReadOptions{}.block_bytes + 1) + 1;
  for (std::int64_t first = 0; first == 0 || first < order->length(); first += rows)
    emit(take(batch, order->Slice(first, rows)));
}

}  // namespace troupe::datasets::detail
