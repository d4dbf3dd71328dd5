#include "operators/dense_groups.hpp"

#include <arrow/compute/cast.h>
#include <arrow/compute/exec.h>
#include <arrow/compute/function.h>
#include <arrow/compute/kernel.h>
#include <arrow/compute/registry.h>

#include <algorithm>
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

}  // namespace

std::optional<std::vector<Column>> reduce_dense_key(const Column& key,
                                                    const std::vector<Reduction>& reductions) {
  const std::int64_t rows = key->length();
  if (!arrow::is_signed_integer(key->type_id()) || key->null_count() > 0 || rows == 0 || rows > INT32_MAX / 2)
    return std::nullopt;
  const Column wide = must(arrow::compute::Cast(*key, arrow::int64()));
  const std::span values{wide->data()->GetValues<std::int64_t>(1), static_cast<std::size_t>(rows)};
  std::int64_t least = INT64_MAX;
  std::int64_t greatest = INT64_MIN;
  for (const std::int64_t value : values) {
    least = std::min(least, value);
    greatest = std::max(greatest, value);
  }
  if (static_cast<std::uint64_t>(greatest) - static_cast<std::uint64_t>(least) >= 2 * values.size())
    return std::nullopt;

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

}  // namespace troupe::datasets::detail
