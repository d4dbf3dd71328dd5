#include "operators/groups.hpp"

#include "operators/ordering.hpp"

#include <arrow/compute/cast.h>
#include <arrow/compute/exec.h>
#include <arrow/compute/function.h>
#include <arrow/compute/kernel.h>
#include <arrow/compute/registry.h>

#include <algorithm>
#include <bit>
#include <span>

namespace troupe::datasets::detail {
namespace {

/// One value for each of `groups`, from the kernel that Acero would use.
Column reduce_numbered_groups(const Reduction& reduction, const Column& group_of_row, std::int64_t groups) {
  namespace compute = arrow::compute;
  compute::ExecBatch input{{group_of_row}, group_of_row->length()};
  if (reduction.values) input.values.insert(input.values.begin(), reduction.values);
  const auto function = must(compute::GetFunctionRegistry()->GetFunction(reduction.function()));
  const std::vector<arrow::TypeHolder> types = input.GetTypes();
  const auto* kernel =
      static_cast<const compute::HashAggregateKernel*>(must(function->DispatchExact(types), "group_by"));
  compute::KernelContext context{compute::default_exec_context(), kernel};
  const auto state = must(kernel->init(&context, {kernel, types, function->default_options()}), "group_by");
  context.SetState(state.get());
  must(kernel->resize(&context, groups));
  must(kernel->consume(&context, compute::ExecSpan{input}));
  arrow::Datum result;
  must(kernel->finalize(&context, &result));
  return result.make_array();
}

/// For one key of integers that lie close together: each is its own group's number. The groups are in order.
std::optional<std::vector<Column>> reduce_dense_key(const std::vector<Column>& keys,
                                                    const std::vector<Reduction>& reductions) {
  const Column& key = keys[0];
  const std::int64_t rows = key->length();
  if (keys.size() > 1 || !arrow::is_signed_integer(key->type_id()) || key->null_count() > 0 || rows == 0 ||
      rows > INT32_MAX / 2)
    return std::nullopt;
  const Column wide = must(arrow::compute::Cast(*key, arrow::int64()));
  const std::span values{wide->data()->GetValues<std::int64_t>(1), static_cast<std::size_t>(rows)};
  std::int64_t least = INT64_MAX;
  std::int64_t greatest = INT64_MIN;
  for (const std::int64_t value : values) {
    least = std::min(least, value);
    greatest = std::max(greatest, value);
    if (static_cast<std::uint64_t>(greatest) - static_cast<std::uint64_t>(least) >= 2 * values.size())
      return std::nullopt;
  }

  const std::int64_t groups = greatest - least + 1;
  const std::shared_ptr<arrow::Buffer> numbers =
      must(arrow::AllocateBuffer(rows * std::int64_t{sizeof(std::uint32_t)}));
  auto* number = numbers->mutable_data_as<std::uint32_t>();
  std::vector<std::uint8_t> seen(groups);
  std::ranges::transform(values, number,
                         [least](std::int64_t value) { return static_cast<std::uint32_t>(value - least); });
  std::for_each(number, number + rows, [marks = seen.data()](std::uint32_t group) { marks[group] = 1; });
  const auto group_of_row = std::make_shared<arrow::UInt32Array>(rows, numbers);
  std::vector<Column> columns{
      must(arrow::compute::Cast(*column_of(row_numbers(least, groups)), key->type()))};
  columns.reserve(reductions.size() + 1);
  for (const Reduction& reduction : reductions)
    columns.push_back(reduce_numbered_groups(reduction, group_of_row, groups));
  if (std::ranges::count(seen, 0) == 0) return columns;
  RowList present;
  for (std::int64_t group = 0; group < groups; ++group) {
    if (seen[group] != 0) present.push_back(group);
  }
  return take(numbered_batch(columns, groups), column_of(std::move(present)))->columns();
}

struct Groups {
  std::vector<std::uint32_t> of_row;
  RowList first_rows;
};

std::vector<Column> reduce_groups(const Batch& keys, Groups groups,
                                  const std::vector<Reduction>& reductions) {
  const std::int64_t count = std::ssize(groups.first_rows);
  const auto group_of_row = std::make_shared<arrow::UInt32Array>(
      keys->num_rows(), arrow::Buffer::FromVector(std::move(groups.of_row)));
  std::vector<Column> columns = take(keys, column_of(std::move(groups.first_rows)))->columns();
  columns.reserve(columns.size() + reductions.size());
  for (const Reduction& reduction : reductions)
    columns.push_back(reduce_numbered_groups(reduction, group_of_row, count));
  return columns;
}

/// Rows with the same value, in the order of their first rows. The hash table is small enough for the cache
/// until it has many groups, and then grows once, to fit every row.
Groups groups_of_values(std::span<const std::uint64_t> values) {
  constexpr std::uint32_t no_group = UINT32_MAX;
  constexpr std::uint32_t few_groups = 2048;
  constexpr std::size_t ahead = 16;
  Groups groups{std::vector<std::uint32_t>(values.size())};
  std::vector<std::uint64_t> value_of_group;
  std::vector<std::uint32_t> slots(std::size_t{16} * few_groups, no_group);
  int shift = std::countl_zero(slots.size() - 1);
  const auto first_slot = [&](std::uint64_t value) {
    return (value ^ value >> 32U) * 0x9E37'79B9'7F4A'7C15 >> shift;
  };
  const auto slot_of = [&](std::uint64_t value) -> std::uint32_t& {
    std::size_t slot = first_slot(value);
    while (slots[slot] != no_group && value_of_group[slots[slot]] != value)
      slot = (slot + 1) & (slots.size() - 1);
    return slots[slot];
  };
  for (std::size_t row = 0; row < values.size(); ++row) {
    std::uint32_t& group = slot_of(values[row]);
    if (group != no_group) {
      groups.of_row[row] = group;
      continue;
    }
    if (row + ahead < values.size()) __builtin_prefetch(&slots[first_slot(values[row + ahead])]);
    groups.of_row[row] = group = static_cast<std::uint32_t>(value_of_group.size());
    value_of_group.push_back(values[row]);
    groups.first_rows.push_back(static_cast<std::int64_t>(row));
    if (value_of_group.size() != few_groups) continue;
    slots.assign(std::bit_ceil(2 * values.size()), no_group);
    shift = std::countl_zero(slots.size() - 1);
    for (std::uint32_t known = 0; known < few_groups; ++known) slot_of(value_of_group[known]) = known;
  }
  return groups;
}

/// For one key of at most 64 bits, without nulls. Nothing for any other.
std::optional<Groups> groups_of_narrow_key(const Batch& keys) {
  const Column key = keys->column(0);
  if (!has_exact_hashes(*keys->schema()) || key->null_count() > 0 || key->length() == 0 ||
      key->length() > INT32_MAX)
    return std::nullopt;
  if (!arrow::is_primitive(key->type_id()) || key->type()->byte_width() != sizeof(std::uint64_t))
    return groups_of_values(hash_rows(keys));
  return groups_of_values(
      {key->data()->GetValues<std::uint64_t>(1), static_cast<std::size_t>(key->length())});
}

Groups groups_of_runs(const SortedRows& sorted) {
  Groups groups{std::vector<std::uint32_t>(sorted.rows.size())};
  for (std::size_t i = 0; i < sorted.rows.size(); ++i) {
    if (sorted.repeats[i] == 0) groups.first_rows.push_back(sorted.rows[i]);
    groups.of_row[sorted.rows[i]] = static_cast<std::uint32_t>(groups.first_rows.size() - 1);
  }
  return groups;
}

}  // namespace

std::vector<Column> reduce_by_key(const std::vector<Column>& keys, const std::vector<Reduction>& reductions) {
  if (auto dense = reduce_dense_key(keys, reductions)) return std::move(*dense);
  const Batch batch = numbered_batch(keys, keys[0]->length());
  if (std::optional<Groups> groups = groups_of_narrow_key(batch))
    return reduce_groups(batch, std::move(*groups), reductions);
  return reduce_with_acero(keys, reductions);
}

std::vector<Column> reduce_in_key_order(const std::vector<Column>& keys,
                                        const std::vector<Reduction>& reductions) {
  if (auto dense = reduce_dense_key(keys, reductions)) return std::move(*dense);
  const Batch batch = numbered_batch(keys, keys[0]->length());
  if (const auto sorted = batch->num_rows() > 0 ? sorted_by_codes(batch, {}) : std::nullopt)
    return reduce_groups(batch, groups_of_runs(*sorted), reductions);
  const std::vector<Column> columns = reduce_with_acero(keys, reductions);
  const std::int64_t count = columns[0]->length();
  const Batch found = numbered_batch({columns.begin(), columns.begin() + std::ssize(keys)}, count);
  return take(numbered_batch(columns, count), column_of(sorted_rows(found, {})))->columns();
}

RowList first_rows_of_keys(const Batch& keys) {
  const Column firsts =
      reduce_by_key(keys->columns(), {{"min", column_of(row_numbers(0, keys->num_rows()))}}).back();
  const auto* numbers = firsts->data()->GetValues<std::int64_t>(1);
  RowList rows{numbers, numbers + firsts->length()};
  if (!std::ranges::is_sorted(rows)) std::ranges::sort(rows);
  return rows;
}

}  // namespace troupe::datasets::detail
