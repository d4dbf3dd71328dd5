// Sorting, ranking and grouping within one batch, beside Arrow's own ways of doing them.

#include <arrow/array/builder_binary.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/compute/api_vector.h>
#include <arrow/compute/cast.h>
#include <catch2/catch.hpp>

#include <algorithm>
#include <cmath>
#include <random>

#include "operators/groups.hpp"
#include "operators/ordering.hpp"

namespace troupe::datasets {
namespace {

constexpr int keyed_rows = 6000;

/// Key columns of each kind, whose values are drawn from about `spread` different ones.
std::vector<Column> random_keys(std::uint64_t spread) {
  load_kernels();
  std::mt19937_64 random{spread};
  const std::vector<double> special{0.0, -0.0, NAN, -NAN, INFINITY, -INFINITY};
  arrow::DoubleBuilder fractions;
  arrow::Int64Builder wholes;
  arrow::Int64Builder sparse;
  arrow::UInt32Builder narrow;
  arrow::StringBuilder texts;
  for (int row = 0; row < keyed_rows; ++row) {
    const auto whole = static_cast<std::int64_t>(random() % spread) - 1;
    must(row % 50 == 0 ? wholes.AppendNull() : wholes.Append(row % 70 == 0 ? INT64_MIN : whole));
    must(narrow.Append(random() % spread));
    must(sparse.Append(static_cast<std::int64_t>(random() % spread) * 1'000'003));
    must(
        fractions.Append(row % 9 == 0 ? special[random() % special.size()] : static_cast<double>(whole) / 3));
    // Texts that share a long start, that end on each side of a code's last byte, and that hold zero bytes.
    std::string text(random() % 3 * 7, 'x');
    for (std::uint64_t left = random() % spread; left > 0; left /= 4)
      text += std::string_view{"\0a\x7f\xff", 4}[left % 4];
    must(row % 60 == 0 ? texts.AppendNull() : texts.Append(text));
  }
  const Column nullable = must(wholes.Finish());
  return {detail::key_column(must(fractions.Finish())),
          nullable,
          must(sparse.Finish()),
          must(texts.Finish()),
          must(arrow::compute::Cast(*nullable, arrow::decimal128(30, 0))),
          must(narrow.Finish())};
}

/// Each column alone, and each pair.
std::vector<Batch> key_choices(const std::vector<Column>& columns) {
  std::vector<Batch> choices;
  for (const Column& first : columns) {
    choices.push_back(numbered_batch({first}, keyed_rows));
    for (const Column& second : columns) {
      if (first != second) choices.push_back(numbered_batch({first, second}, keyed_rows));
    }
  }
  return choices;
}

Column sorted_by_arrow(const Batch& batch, int keys, bool first_descends) {
  using arrow::compute::SortOrder;
  arrow::compute::SortOptions options;
  for (int key = 0; key < keys; ++key)
    options.sort_keys.emplace_back(key,
                                   key == 0 && first_descends ? SortOrder::Descending : SortOrder::Ascending);
  return must(arrow::compute::Cast(*must(arrow::compute::SortIndices(batch, options)), arrow::int64()));
}

TEST_CASE("sorting by codes gives the order of sorting by comparison") {
  const std::uint64_t spread = GENERATE(3, 1000, 1 << 30);
  for (const Batch& keys : key_choices(random_keys(spread))) {
    for (const bool descending : {false, true}) {
      CAPTURE(spread, keys->schema()->ToString(), descending);
      CHECK(column_of(detail::sorted_rows(keys, {{"", descending}}))
                ->Equals(sorted_by_arrow(keys, keys->num_columns(), descending)));
    }
  }
}

TEST_CASE("a row's rank is the number of bounds that sort before it") {
  const std::uint64_t spread = GENERATE(3, 1 << 30);
  const bool descending = GENERATE(false, true);
  const std::vector<std::int64_t> cuts{500, 1500, 5900};
  for (const Column& key : random_keys(spread)) {
    const Batch keys = numbered_batch({key, column_of(detail::row_numbers(0, keyed_rows))}, keyed_rows);
    const Batch sorted = take(keys, sorted_by_arrow(keys, 2, descending));
    std::vector<std::uint32_t> expected(keyed_rows);
    for (int place = 0; place < keyed_rows; ++place) {
      expected[sorted->column_data(1)->GetValues<std::int64_t>(1)[place]] =
          static_cast<std::uint32_t>(std::ranges::lower_bound(cuts, place) - cuts.begin());
    }
    CAPTURE(spread, key->type()->ToString(), descending);
    CHECK((detail::ranks_among(keys, take(sorted, column_of(cuts)), {{"", descending}}) == expected));
  }
}

TEST_CASE("each way of finding groups gives Acero's") {
  const std::uint64_t spread = GENERATE(3, 4000, 1 << 30);
  const std::vector<detail::Reduction> reductions{{"sum", column_of(detail::row_numbers(0, keyed_rows))},
                                                  {"count", nullptr}};
  const auto as_batch = [](const std::vector<Column>& columns) {
    return numbered_batch(columns, columns[0]->length());
  };
  const auto options = arrow::EqualOptions::Defaults().nans_equal(true);
  for (const Batch& keys : key_choices(random_keys(spread))) {
    const auto in_order = [&](const Batch& groups) {
      return take(groups, sorted_by_arrow(groups, keys->num_columns(), false));
    };
    const Batch expected = in_order(as_batch(detail::reduce_with_acero(keys->columns(), reductions)));
    CAPTURE(spread, keys->schema()->ToString());
    CHECK(in_order(as_batch(detail::reduce_by_key(keys->columns(), reductions)))->Equals(*expected, options));
    CHECK(as_batch(detail::reduce_in_key_order(keys->columns(), reductions))->Equals(*expected, options));
  }
}

}  // namespace
}  // namespace troupe::datasets
