#include "operators/join_hash_table.hpp"

#include "operators/acero.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

namespace troupe::datasets::detail {
namespace {

/// Few buckets have more entries.
constexpr std::size_t usual_candidates = 3;

std::span<const std::int64_t> numbers_in(const Column& column) {
  return {column->data()->GetValues<std::int64_t>(1), static_cast<std::size_t>(column->length())};
}

std::vector<Column> columns_with_nulls(const Batch& keys) {
  std::vector<Column> nullable = keys->columns();
  std::erase_if(nullable, [](const Column& key) { return key->null_count() == 0; });
  return nullable;
}

inline bool has_null(const std::vector<Column>& columns, std::int64_t row) {
  return !columns.empty() &&
         std::ranges::any_of(columns, [row](const Column& key) { return key->IsNull(row); });
}

}  // namespace

JoinHashTable::JoinHashTable(Batch probe_keys, Batch build_keys)
    : probe_keys_{std::move(probe_keys)},
      build_keys_{std::move(build_keys)},
      hashes_are_exact_{has_exact_hashes(*probe_keys_->schema())},
      probe_hashes_{hash_rows(probe_keys_)},
      nullable_probe_keys_{columns_with_nulls(probe_keys_)},
      mask_{std::bit_ceil(static_cast<std::uint64_t>(build_keys_->num_rows()) + 1) - 1} {
  const std::vector<std::uint64_t> hashes = hash_rows(build_keys_);
  const std::vector<Column> nullable = columns_with_nulls(build_keys_);
  bucket_starts_.resize(mask_ + 3);
  for (std::int64_t row = 0; row < std::ssize(hashes); ++row) {
    if (!has_null(nullable, row)) ++bucket_starts_[(hashes[row] & mask_) + 2];
  }
  std::partial_sum(bucket_starts_.begin(), bucket_starts_.end(), bucket_starts_.begin());
  entries_.resize(bucket_starts_.back() + usual_candidates);
  for (std::int64_t row = 0; row < std::ssize(hashes); ++row) {
    constexpr std::size_t ahead = 16;
    if (row + ahead < hashes.size())
      __builtin_prefetch(entries_.data() + bucket_starts_[(hashes[row + ahead] & mask_) + 1], 1);
    if (!has_null(nullable, row)) entries_[bucket_starts_[(hashes[row] & mask_) + 1]++] = {hashes[row], row};
  }
}

inline std::span<const JoinHashTable::Entry> JoinHashTable::candidates(std::int64_t probe_row) const {
  constexpr std::size_t ahead = 8;
  if (probe_row + 2 * ahead < probe_hashes_.size()) {
    __builtin_prefetch(&bucket_starts_[probe_hashes_[probe_row + 2 * ahead] & mask_]);
    __builtin_prefetch(entries_.data() + bucket_starts_[probe_hashes_[probe_row + ahead] & mask_]);
  }
  if (has_null(nullable_probe_keys_, probe_row)) return {};
  const std::uint64_t bucket = probe_hashes_[probe_row] & mask_;
  return {entries_.data() + bucket_starts_[bucket], entries_.data() + bucket_starts_[bucket + 1]};
}

Pairs JoinHashTable::next_pairs(std::int64_t& begin) const {
  constexpr std::size_t most_pairs = 2U << 20U;
  const std::int64_t first = begin;
  Pairs pairs;
  std::size_t count = 0;
  std::int64_t row = begin;
  for (; row < std::ssize(probe_hashes_) && count < most_pairs; ++row) {
    const std::span<const Entry> entries = candidates(row);
    if (entries.empty()) continue;
    if (count + entries.size() + usual_candidates > pairs.build.size()) {
      pairs.build.resize(std::max(2 * (count + entries.size()), probe_hashes_.size()) + usual_candidates);
      pairs.probe.resize(pairs.build.size());
    }
    // A branch on a match or on the bucket's size could not be foreseen. So each entry is written, and only a
    // match is counted.
    const std::uint64_t hash = probe_hashes_[row];
    const Entry* first_entry = entries.data();  // Up to `usual_candidates` may lie past the bucket.
    const auto try_entry = [&, probe = pairs.probe.data(), build = pairs.build.data()](std::size_t i) {
      const Entry entry = first_entry[i];
      probe[count] = row;
      build[count] = entry.row;
      count += static_cast<std::size_t>(entry.hash == hash) & static_cast<std::size_t>(i < entries.size());
    };
    for (std::size_t i = 0; i < usual_candidates; ++i) try_entry(i);
    for (std::size_t i = usual_candidates; i < entries.size(); ++i) try_entry(i);
  }
  begin = row;
  pairs.probe.resize(count);
  pairs.build.resize(count);
  if (hashes_are_exact_ || count == 0) return pairs;
  return pairs_from_acero(first, begin);
}

Pairs JoinHashTable::pairs_from_acero(std::int64_t begin, std::int64_t end) const {
  const RowPairs found = match_keys(probe_keys_->Slice(begin, end - begin), build_keys_, Matched::Pairs);
  const auto probe_rows = numbers_in(found.probe);
  const auto build_rows = numbers_in(found.build);
  std::vector<std::uint32_t> ends(end - begin);
  for (const std::int64_t row : probe_rows) ++ends[row];
  std::exclusive_scan(ends.begin(), ends.end(), ends.begin(), 0U);
  Pairs pairs{RowList(probe_rows.size()), RowList(probe_rows.size())};
  for (std::size_t i = 0; i < probe_rows.size(); ++i) {
    const std::uint32_t place = ends[probe_rows[i]]++;
    pairs.probe[place] = begin + probe_rows[i];
    pairs.build[place] = build_rows[i];
  }
  for (std::uint32_t start = 0; const std::uint32_t stop : ends) {
    if (stop - start > 1) std::sort(pairs.build.begin() + start, pairs.build.begin() + stop);
    start = stop;
  }
  return pairs;
}

void JoinHashTable::mark_matched(std::vector<bool>& matched) const {
  if (!hashes_are_exact_) {
    const RowPairs found = match_keys(probe_keys_, build_keys_, Matched::ProbeRows);
    for (const std::int64_t row : numbers_in(found.probe)) matched[row] = true;
    return;
  }
  for (std::int64_t row = 0; row < probe_keys_->num_rows(); ++row) {
    const std::span<const Entry> entries = candidates(row);
    if (std::ranges::find(entries, probe_hashes_[row], &Entry::hash) != entries.end()) matched[row] = true;
  }
}

}  // namespace troupe::datasets::detail
