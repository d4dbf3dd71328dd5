#include "execution/exchange_tasks.hpp"

#include "operators/aggregate.hpp"
#include "operators/groups.hpp"
#include "operators/ordering.hpp"
#include "types.hpp"

#include <boost/random/mersenne_twister.hpp>

#include <random>

namespace troupe::datasets::detail {
namespace {

/// Draws that are the same with every standard library, which its distributions are not. A saved Position
/// relies on them.
class Random {
 public:
  Random(std::uint64_t seed, std::uint64_t stream) {
    std::seed_seq words{seed, seed >> 32U, stream, stream >> 32U};
    engine_.seed(words);
  }
  std::uint64_t below(std::uint64_t end) {
    return static_cast<std::uint64_t>(static_cast<__uint128_t>(engine_()) * end >> 64U);
  }

 private:
  boost::random::mt19937_64 engine_;  ///< The same numbers as std::mt19937_64, without its branches.
};

/// With `first_row`, a sort's keys end in the row's number, so that many equal keys can be divided too.
Batch keys_of(const Exchange& exchange, const Batch& batch, std::optional<std::int64_t> first_row) {
  std::vector<Column> columns;
  columns.reserve(exchange.keys.size() + 1);
  for (const SortKey& key : exchange.keys) columns.push_back(key_column(batch, key.column));
  if (first_row && exchange.kind == Operator::Sort)
    columns.push_back(column_of(row_numbers(*first_row, batch->num_rows())));
  return numbered_batch(columns, batch->num_rows());
}

/// Without keys, a distinct compares all the columns.
Batch hashed_keys_of(const Exchange& exchange, const Batch& batch) {
  std::vector<std::string> names =
      exchange.keys.empty() ? batch->schema()->field_names() : columns_of_keys(exchange.keys);
  std::erase(names, row_number_column);
  if (names.empty()) throw InvalidArgument{"distinct needs at least one column"};
  return equality_keys(batch, names, unpack_schema(exchange.key_types));
}

Batch with_row_numbers(const Batch& batch, std::int64_t first_row) {
  if (batch->GetColumnByName(row_number_column)) return batch;
  return must(batch->AddColumn(batch->num_columns(), row_number_column,
                               column_of(row_numbers(first_row, batch->num_rows()))));
}

/// Shows `visit` the rows in order, with blocks joined up to `least_bytes`, and whether they are the
/// last.
void for_each_run(const std::vector<BlockRef>& refs, std::uint64_t least_bytes,
                  const std::function<void(const Batch&, bool)>& visit) {
  std::uint64_t bytes = 0;
  for (auto first = refs.begin(), end = first; end != refs.end();) {
    bytes += (end++)->bytes;
    if (bytes < least_bytes && end != refs.end()) continue;
    visit(load_all({std::exchange(first, end), end}), end == refs.end());
    bytes = 0;
  }
}

std::vector<std::uint32_t> partitions_of_rows(const Exchange& exchange, const Batch& run,
                                              std::int64_t first_row, const std::optional<Block>& bounds,
                                              Random& random) {
  if (bounds) return ranks_among(keys_of(exchange, run, first_row), bounds->batch(), exchange.keys);
  std::vector<std::uint32_t> partitions(run->num_rows());
  if (exchange.kind == Operator::Shuffle) {
    for (std::uint32_t& partition : partitions)
      partition = static_cast<std::uint32_t>(random.below(exchange.partitions));
    return partitions;
  }
  std::ranges::transform(hash_rows(hashed_keys_of(exchange, run)), partitions.begin(),
                         [&](std::uint64_t hash) {
                           return static_cast<std::uint32_t>((hash >> 32U) * exchange.partitions >> 32U);
                         });
  return partitions;
}

RowList shuffled_rows(std::int64_t count, Random random) {
  RowList rows = row_numbers(0, count);
  for (std::size_t left = rows.size(); left > 1; --left) std::swap(rows[left - 1], rows[random.below(left)]);
  return rows;
}

RowList order_of_rows(const Exchange& exchange, const Batch& batch, std::uint64_t partition) {
  if (exchange.kind == Operator::Shuffle)
    return shuffled_rows(batch->num_rows(), Random{exchange.seed, 2 * partition + 1});
  if (exchange.kind == Operator::Distinct) return first_rows_of_keys(hashed_keys_of(exchange, batch));
  return sorted_rows(keys_of(exchange, batch, std::nullopt), exchange.keys);
}

}  // namespace

void sample_task(Context& context, Yield<TaskOutput>& yield, const Exchange& exchange,
                 const InputGroup& group, std::uint64_t stride) {
  const Chain nothing;
  Emitter emit{context, yield, nothing};
  Random random{0, static_cast<std::uint64_t>(group.first_row)};
  std::vector<Batch> samples;
  std::int64_t first_row = group.first_row;
  for (const BlockRef& ref : group.refs) {
    RowList rows(ref.rows() == 0 ? 0 : ref.bytes / stride + 1);
    for (std::int64_t& row : rows) row = static_cast<std::int64_t>(random.below(ref.rows()));
    Batch sample = keys_of(exchange, take(ref.load(), column_of(rows)), std::nullopt);
    for (std::int64_t& row : rows) row += first_row;
    if (exchange.kind == Operator::Sort)
      sample = must(
          sample->AddColumn(sample->num_columns(), std::to_string(sample->num_columns()), column_of(rows)));
    samples.push_back(sample);
    first_row += ref.rows();
  }
  emit(concatenate(std::move(samples)));
}

Batch choose_bounds(const Exchange& exchange, const Batch& samples) {
  const RowList order = sorted_rows(samples, exchange.keys);
  RowList chosen;
  for (std::uint64_t cut = 1; cut < exchange.partitions && !order.empty(); ++cut) {
    chosen.push_back(order[cut * order.size() / exchange.partitions]);
  }
  return take(samples, column_of(chosen));
}

void scatter_task(Context& context, Yield<TaskOutput>& yield, const Exchange& exchange,
                  const InputGroup& group, const std::optional<Block>& bounds) {
  const Chain nothing;
  Emitter emit{context, yield, nothing};
  constexpr std::uint64_t run_bytes = 1U << 20U;
  Random random{exchange.seed, 2 * static_cast<std::uint64_t>(group.first_row)};
  std::vector<Batch> runs;
  std::vector<std::uint32_t> partitions;
  for_each_run(group.refs, run_bytes, [&](const Batch& run, bool /*is_last*/) {
    const std::int64_t first_row = group.first_row + std::ssize(partitions);
    runs.push_back(exchange.kind == Operator::Distinct ? with_row_numbers(run, first_row) : run);
    const std::vector<std::uint32_t> own = partitions_of_rows(exchange, run, first_row, bounds, random);
    partitions.insert(partitions.end(), own.begin(), own.end());
  });
  const std::int64_t rows = std::ssize(partitions);
  std::vector<Batch> parts = split_rows(std::exchange(runs, {}), std::move(partitions), exchange.partitions);
  for (Batch& part : parts) {
    // A key that many rows share would make its partition too large.
    if (exchange.kind == Operator::Distinct && part->num_rows() > 5 * rows / 4 / std::ssize(parts))
      part = take(part, column_of(first_rows_of_keys(hashed_keys_of(exchange, part))));
    if (!exchange.stores_together) emit(part);
  }
  if (exchange.stores_together) emit.store_together(parts);
}

void gather_task(Context& context, Yield<TaskOutput>& yield, const Chain& chain, const Exchange& exchange,
                 const std::vector<BlockRef>& refs) {
  Emitter emit{context, yield, chain};
  Batch batch = load_all(refs);
  if (exchange.kind == Operator::Repartition) {
    emit(batch);
    return;
  }
  if (exchange.kind == Operator::Group) batch = merge_aggregates(batch, exchange.keys, exchange.aggregates);
  if (exchange.kind == Operator::Distinct) batch = with_row_numbers(batch, 0);
  const Column order =
      exchange.kind == Operator::Group ? nullptr : column_of(order_of_rows(exchange, batch, chain.task));
  const std::int64_t count = order ? order->length() : batch->num_rows();
  std::uint64_t bytes = 0;
  for (const BlockRef& ref : refs) bytes += ref.bytes;
  const auto blocks = static_cast<std::int64_t>(exchange.in_one_block ? 1 : bytes / default_block_bytes + 1);
  const std::int64_t rows = count / blocks + 1;
  for (std::int64_t first = 0; first == 0 || first < count; first += rows)
    emit(order ? take(batch, order->Slice(first, rows)) : batch->Slice(first, rows));
}

void join_task(Context& context, Yield<TaskOutput>& yield, const Chain& chain, const JoinOptions& options,
               const JoinJob& job) {
  Emitter emit{context, yield, chain};
  BatchJoin join{options, job.probe_side, load_all(job.probe), unpack_schema(job.build[0].schema),
                 [&](const Batch& batch) { emit(batch); }};
  for_each_run(job.build, job.run_bytes + 1, [&](const Batch& run, bool is_last) { join.add(run, is_last); });
}

}  // namespace troupe::datasets::detail
