#include "operators/sort_codes.hpp"

#include <bit>
#include <cmath>
#include <numeric>

namespace troupe::datasets::detail {
namespace {

constexpr std::uint64_t top_bit = std::uint64_t{1} << 63U;

template <class Value, class Encode>
Codes encoded(const Column& column, const Encode& encode) {
  const auto* values = column->data()->GetValues<Value>(1);
  Codes codes(column->length());
  std::transform(values, values + codes.size(), codes.begin(), encode);
  return codes;
}

}  // namespace

std::optional<Codes> codes_of(const Column& column, bool descending) {
  const std::uint64_t flip = descending ? UINT64_MAX : 0;
  const arrow::Type::type id = column->type_id();
  const auto of_integer = [flip](std::int64_t value) {
    return static_cast<std::uint64_t>(value) ^ top_bit ^ flip;
  };
  const auto of_fraction = [flip](double value) {
    const auto bits = std::bit_cast<std::uint64_t>(value);
    return std::isnan(value) ? UINT64_MAX : (bits >= top_bit ? ~bits : bits | top_bit) ^ flip;
  };
  if (id == arrow::Type::DOUBLE) return encoded<double>(column, of_fraction);
  if (id == arrow::Type::FLOAT) return encoded<float>(column, of_fraction);
  if (id == arrow::Type::UINT64)
    return encoded<std::uint64_t>(column, [flip](auto value) { return value ^ flip; });
  if (id == arrow::Type::INT64 || id == arrow::Type::TIMESTAMP)
    return encoded<std::int64_t>(column, of_integer);
  if (id == arrow::Type::INT32 || id == arrow::Type::DATE32) return encoded<std::int32_t>(column, of_integer);
  return std::nullopt;
}

void sort_by_code(std::span<CodedRow> rows, std::span<CodedRow> spare) {
  constexpr std::size_t few = 24;
  constexpr int most_bits = 11;
  if (rows.size() <= few) {
    for (std::size_t sorted = 1; sorted < rows.size(); ++sorted) {
      const CodedRow next = rows[sorted];
      std::size_t place = sorted;
      for (; place > 0 && rows[place - 1].code > next.code; --place) rows[place] = rows[place - 1];
      rows[place] = next;
    }
    return;
  }
  if (std::ranges::is_sorted(rows, {}, &CodedRow::code)) return;
  std::uint64_t least = UINT64_MAX;
  std::uint64_t greatest = 0;
  for (const CodedRow& row : rows) {
    least = std::min(least, row.code);
    greatest = std::max(greatest, row.code);
  }
  const int bits = std::min(most_bits, static_cast<int>(std::bit_width(rows.size())));
  const int shift = std::max(static_cast<int>(std::bit_width(greatest - least)) - bits, 0);
  std::vector<std::uint32_t> ends(((greatest - least) >> shift) + 1);
  for (const CodedRow& row : rows) ++ends[(row.code - least) >> shift];
  std::exclusive_scan(ends.begin(), ends.end(), ends.begin(), 0U);
  for (const CodedRow& row : rows) spare[ends[(row.code - least) >> shift]++] = row;
  std::uint32_t begin = 0;
  for (const std::uint32_t end : ends) {
    if (end - begin > 1) sort_by_code(spare.subspan(begin, end - begin), rows.subspan(begin, end - begin));
    begin = end;
  }
  std::ranges::copy(spare, rows.begin());
}

}  // namespace troupe::datasets::detail
