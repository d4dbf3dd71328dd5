#include "operators/join.hpp"

#include <troupe/runtime/error.hpp>

#include "operators/acero.hpp"
#include "operators/column_steps.hpp"
#include "types.hpp"

#include <arrow/array/builder_primitive.h>
#include <arrow/util/byte_size.h>
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>
#include <span>

namespace troupe::datasets::detail {
namespace {

constexpr std::int64_t no_partner = -1;

std::span<const std::int64_t> numbers_in(const Column& column) {
  return {column->data()->GetValues<std::int64_t>(1), static_cast<std::size_t>(column->length())};
}

template <class Visit>
void for_each_hash_without_null(const Batch& keys, const Visit& visit) {
  std::vector<Column> nullable = keys->columns();
  std::erase_if(nullable, [](const Column& key) { return key->null_count() == 0; });
  const std::vector<std::uint64_t> hashes = hash_rows(keys);
  for (std::int64_t row = 0; row < keys->num_rows(); ++row) {
    if (std::ranges::none_of(nullable, [&](const Column& key) { return key->IsNull(row); }))
      visit(row, hashes[row]);
  }
}

/// Where to cut the probe rows so that no slice has too many pairs. Rows that are equal have equal hashes, so
/// counting hashes gives a bound before any pair is made.
RowList ends_of_slices(const Batch& probe_keys, const Batch& build_keys) {
  constexpr std::uint64_t most_pairs = 2U << 20U;
  std::vector<std::uint32_t> counts(std::bit_ceil(static_cast<std::uint64_t>(build_keys->num_rows()) + 1));
  const std::uint64_t mask = counts.size() - 1;
  for_each_hash_without_null(build_keys,
                             [&](std::int64_t /*row*/, std::uint64_t hash) { ++counts[hash & mask]; });
  RowList ends;
  std::uint64_t pairs = 0;
  for_each_hash_without_null(probe_keys, [&](std::int64_t row, std::uint64_t hash) {
    if (pairs >= most_pairs) {
      ends.push_back(row);
      pairs = 0;
    }
    pairs += counts[hash & mask];
  });
  ends.push_back(probe_keys->num_rows());
  return ends;
}

/// The partners of probe row i are `rows` from `starts[i]` to `starts[i + 1]`, in order.
struct Partners {
  std::vector<std::uint32_t> starts;
  RowList rows;
};

Partners partners_of(const Batch& probe_keys, const Batch& build_keys) {
  const RowPairs pairs = match_keys(probe_keys, build_keys, Matched::Pairs);
  const auto probe_rows = numbers_in(pairs.probe);
  const auto build_rows = numbers_in(pairs.build);
  Partners partners{std::vector<std::uint32_t>(probe_keys->num_rows() + 2), RowList(build_rows.size())};
  for (const std::int64_t row : probe_rows) ++partners.starts[row + 2];
  std::partial_sum(partners.starts.begin(), partners.starts.end(), partners.starts.begin());
  for (std::size_t i = 0; i < probe_rows.size(); ++i)
    partners.rows[partners.starts[probe_rows[i] + 1]++] = build_rows[i];
  for (std::int64_t row = 0; row < probe_keys->num_rows(); ++row) {
    if (partners.starts[row + 1] - partners.starts[row] > 1)
      std::sort(partners.rows.begin() + partners.starts[row],
                partners.rows.begin() + partners.starts[row + 1]);
  }
  return partners;
}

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
  for (std::uint32_t& row : bytes) row += others / std::ssize(bytes) + 1;
  return bytes;
}

Batch take_or_null(const Batch& batch, std::span<const std::int64_t> rows) {
  if (std::ranges::count(rows, no_partner) == 0) return take(batch, column_of({rows.begin(), rows.end()}));
  arrow::Int64Builder numbers;
  must(numbers.Reserve(std::ssize(rows)));
  for (const std::int64_t row : rows) {
    if (row == no_partner) {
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
  const Batch build_keys = equality_keys(build, keys_of_side(options_, other_side(probe_side_)), key_types_);
  const JoinKind kind = options_.kind;
  if (kind == JoinKind::Inner ||
      (probe_side_ == Side::Left && (kind == JoinKind::Left || kind == JoinKind::Full))) {
    add_pairs(build, build_keys, is_last && kind != JoinKind::Inner);
    if (is_last && !emitted_) emit_(joined(probe_->Slice(0, 0), build->Slice(0, 0)));
    return;
  }
  const RowPairs found = match_keys(probe_keys_, build_keys, Matched::ProbeRows);
  for (const std::int64_t row : numbers_in(found.probe)) matched_[row] = true;
  if (is_last) emit_probe_rows(build);
}

void BatchJoin::add_pairs(const Batch& build, const Batch& build_keys, bool keeps_unmatched) {
  std::int64_t begin = 0;
  for (const std::int64_t end : ends_of_slices(probe_keys_, build_keys)) {
    const Partners partners = partners_of(probe_keys_->Slice(begin, end - begin), build_keys);
    RowList probe_rows;
    RowList build_rows;
    probe_rows.reserve(partners.rows.size());
    build_rows.reserve(partners.rows.size());
    for (std::int64_t row = begin; row < end; ++row) {
      for (std::uint32_t at = partners.starts[row - begin]; at < partners.starts[row - begin + 1]; ++at) {
        matched_[row] = true;
        probe_rows.push_back(row);
        build_rows.push_back(partners.rows[at]);
      }
      if (!keeps_unmatched || matched_[row]) continue;
      probe_rows.push_back(row);
      build_rows.push_back(no_partner);
    }
    emit_pairs(build, probe_rows, build_rows);
    begin = end;
  }
}

void BatchJoin::emit_pairs(const Batch& build, const RowList& probe_rows, const RowList& build_rows) {
  const std::vector<std::uint32_t> probe_bytes = bytes_of_rows(probe_);
  const std::vector<std::uint32_t> build_bytes = bytes_of_rows(build);
  for (std::size_t first = 0, end = 0; first < probe_rows.size(); first = end) {
    for (std::uint64_t bytes = 0; end < probe_rows.size() && bytes < default_block_bytes; ++end)
      bytes +=
          probe_bytes[probe_rows[end]] + (build_rows[end] == no_partner ? 0 : build_bytes[build_rows[end]]);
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
