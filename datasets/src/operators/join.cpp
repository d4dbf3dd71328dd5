#include "operators/join.hpp"

#include <troupe/runtime/error.hpp>

#include "operators/column_steps.hpp"
#include "types.hpp"

#include <arrow/array/builder_primitive.h>
#include <arrow/util/byte_size.h>
#include <fmt/format.h>

#include <algorithm>
#include <span>

namespace troupe::datasets::detail {
namespace {

/// About how many bytes each row has. A join may repeat one long text many times.
std::vector<std::uint32_t> bytes_of_rows(const Batch& batch) {
  std::int64_t others = 0;
  std::vector<std::uint32_t> bytes(batch->num_rows());
  for (const Column& column : batch->columns()) {
    if (!arrow::is_binary_like(column->type_id())) {
      others += arrow::util::ReferencedBufferSize(*column).ValueOr(0);
      continue;
    }
    const auto* ends = column->data()->GetValues<std::int32_t>(1);
    for (std::size_t row = 0; row < bytes.size(); ++row)
      bytes[row] += ends[row + 1] - ends[row] + sizeof *ends;
  }
  const std::int64_t each = others / std::max<std::int64_t>(batch->num_rows(), 1) + 1;
  for (std::uint32_t& row : bytes) row += each;
  return bytes;
}

Batch take_or_null(const Batch& batch, std::span<const std::int64_t> rows) {
  if (std::ranges::count(rows, no_match) == 0) return take(batch, column_of({rows.begin(), rows.end()}));
  arrow::Int64Builder numbers;
  must(numbers.Reserve(std::ssize(rows)));
  for (const std::int64_t row : rows) {
    if (row == no_match) {
      numbers.UnsafeAppendNull();
    } else {
      numbers.UnsafeAppend(row);
    }
  }
  return take(batch, must(numbers.Finish()));
}

Batch null_rows(const Schema& schema, std::int64_t rows) { return widen_to(batch_of({}, {}, rows), schema); }

Side other_side(Side side) { return side == Side::Left ? Side::Right : Side::Left; }

}  // namespace

const std::vector<std::string>& keys_of_side(const JoinOptions& options, Side side) {
  return side == Side::Left || options.right_keys.empty() ? options.keys : options.right_keys;
}

Schema common_key_types(const JoinOptions& options, const Schema& left, const Schema& right) {
  const auto type_of = [&](const Schema& schema, Side side, std::size_t key) {
    const std::string& name = keys_of_side(options, side)[key];
    if (const Field field = schema->GetFieldByName(name)) return decoded_type(field->type());
    throw InvalidArgument{fmt::format("the {} side of the join has no column \"{}\"; its columns are: {}",
                                      side == Side::Left ? "left" : "right", name,
                                      fmt::join(schema->field_names(), ", "))};
  };
  arrow::FieldVector fields;
  for (std::size_t key = 0; key < options.keys.size(); ++key)
    fields.push_back(arrow::field(options.keys[key],
                                  widen(type_of(left, Side::Left, key), type_of(right, Side::Right, key))));
  return arrow::schema(fields);
}

BatchJoin::BatchJoin(const JoinOptions& options, Side probe_side, Batch probe, const Schema& build_schema,
                     Emit emit)
    : options_{options},
      probe_side_{probe_side},
      probe_{std::move(probe)},
      emit_{std::move(emit)},
      key_types_{probe_side == Side::Left ? common_key_types(options, probe_->schema(), build_schema)
                                          : common_key_types(options, build_schema, probe_->schema())},
      probe_keys_{equality_keys(probe_, keys_of_side(options, probe_side), key_types_)},
      matched_(probe_->num_rows()) {}

void BatchJoin::add(const Batch& build, bool is_last) {
  const JoinHashTable index{
      probe_keys_, equality_keys(build, keys_of_side(options_, other_side(probe_side_)), key_types_)};
  const JoinKind kind = options_.kind;
  if (kind == JoinKind::Inner ||
      (probe_side_ == Side::Left && (kind == JoinKind::Left || kind == JoinKind::Full))) {
    add_pairs(build, index, is_last && kind != JoinKind::Inner);
    if (is_last && !emitted_) emit_(joined(probe_->Slice(0, 0), build->Slice(0, 0)));
    return;
  }
  index.mark_matched(matched_);
  if (is_last) emit_probe_rows(build);
}

void BatchJoin::add_pairs(const Batch& build, const JoinHashTable& index, bool keeps_unmatched) {
  for (std::int64_t end = 0; end < probe_->num_rows();) {
    const std::int64_t begin = end;
    Pairs pairs = index.next_pairs(end);
    if (options_.kind != JoinKind::Inner) {
      for (const std::int64_t row : pairs.probe) matched_[row] = true;
    }
    if (keeps_unmatched) pairs = with_unmatched(pairs, begin, end);
    emit_pairs(build, pairs);
  }
}

Pairs BatchJoin::with_unmatched(const Pairs& pairs, std::int64_t begin, std::int64_t end) const {
  Pairs all;
  std::size_t next = 0;
  for (std::int64_t row = begin; row < end; ++row) {
    for (; next < pairs.probe.size() && pairs.probe[next] == row; ++next)
      all.build.push_back(pairs.build[next]);
    if (!matched_[row]) all.build.push_back(no_match);
    while (all.probe.size() < all.build.size()) all.probe.push_back(row);
  }
  return all;
}

void BatchJoin::emit_pairs(const Batch& build, const Pairs& pairs) {
  const auto& [probe_rows, build_rows] = pairs;
  const std::vector<std::uint32_t> probe_bytes = bytes_of_rows(probe_);
  const std::vector<std::uint32_t> build_bytes = bytes_of_rows(build);
  for (std::size_t first = 0, end = 0; first < probe_rows.size(); first = end) {
    for (std::uint64_t bytes = 0; end < probe_rows.size() && bytes < default_block_bytes; ++end)
      bytes +=
          probe_bytes[probe_rows[end]] + (build_rows[end] == no_match ? 0 : build_bytes[build_rows[end]]);
    const auto rows = std::span{probe_rows}.subspan(first, end - first);
    const bool once_each =
        rows.back() - rows.front() + 1 == std::ssize(rows) && std::ranges::adjacent_find(rows) == rows.end();
    emit_(joined(once_each ? probe_->Slice(rows.front(), std::ssize(rows)) : take_or_null(probe_, rows),
                 take_or_null(build, std::span{build_rows}.subspan(first, end - first))));
    emitted_ = true;
  }
}

void BatchJoin::emit_probe_rows(const Batch& build) {
  RowList rows;
  for (std::int64_t row = 0; row < probe_->num_rows(); ++row) {
    if (matched_[row] == (options_.kind == JoinKind::Semi)) rows.push_back(row);
  }
  const Batch kept = take(probe_, column_of(std::move(rows)));
  emit_(options_.kind == JoinKind::Full ? joined(kept, null_rows(build->schema(), kept->num_rows())) : kept);
}

/// The left columns, and then the right ones but for their keys.
Batch BatchJoin::joined(const Batch& probe, const Batch& build) const {
  const Batch& left = probe_side_ == Side::Left ? probe : build;
  const Batch& right = probe_side_ == Side::Left ? build : probe;
  std::vector<std::string> names = left->schema()->field_names();
  std::vector<Column> columns = left->columns();
  for (std::size_t key = 0; options_.kind == JoinKind::Full && key < options_.keys.size(); ++key) {
    const Column values = column_named(probe, keys_of_side(options_, probe_side_)[key]);
    columns[left->schema()->GetFieldIndex(options_.keys[key])] =
        widen_column(values, key_types_->field(static_cast<int>(key))->type());
  }
  const Batch rest = drop_columns(right, keys_of_side(options_, Side::Right));
  for (int i = 0; i < rest->num_columns(); ++i) {
    std::string name = rest->column_name(i);
    if (left->GetColumnByName(name)) {
      name += options_.suffix;
      if (left->GetColumnByName(name) || rest->GetColumnByName(name))
        throw InvalidArgument{
            fmt::format("the join would give two columns called \"{}\"; choose another suffix", name)};
    }
    names.push_back(std::move(name));
    columns.push_back(rest->column(i));
  }
  return batch_of(names, columns, probe->num_rows());
}

}  // namespace troupe::datasets::detail
