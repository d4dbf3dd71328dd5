#include "columns.hpp"

#include <arrow/array/builder_binary.h>
#include <arrow/compute/api_vector.h>
#include <catch2/catch.hpp>

#include <array>
#include <random>

namespace troupe::datasets {

TEST_CASE("strings are picked as Arrow's own kernel picks them") {
  load_kernels();
  const unsigned seed = GENERATE(range(0U, 60U));
  CAPTURE(seed);
  std::mt19937 random{seed};
  const auto below = [&](std::int64_t end) { return static_cast<std::int64_t>(random()) % end; };
  const std::int64_t longest = std::array{0, 3, 40, 200}.at(seed % 4);
  arrow::StringBuilder builder;
  for (std::int64_t left = 2 + below(100); left > 0; --left) {
    std::string text(below(longest + 1), ' ');
    for (char& letter : text) letter = static_cast<char>('a' + below(26));
    must(seed % 5 == 0 && below(4) == 0 ? builder.AppendNull() : builder.Append(text));
  }
  const Column column = must(builder.Finish())->Slice(seed % 2);
  std::vector<std::int64_t> rows(1 + below(150));
  for (std::int64_t& row : rows) row = below(column->length());
  const Column picked = column_of(rows)->Slice(seed % 3 == 0 ? 1 : 0);

  const Column taken = take(batch_of({"text"}, {column}, column->length()), picked)->column(0);
  CHECK(taken->ValidateFull().ok());
  CHECK(taken->Equals(must(arrow::compute::Take(*column, *picked))));
}

}  // namespace troupe::datasets
