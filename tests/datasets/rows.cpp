#include "datasets/rows.hpp"

#include <arrow/array/array_primitive.h>

#include <numeric>

namespace troupe::datasets {

std::string DataFixture::show(std::string_view name, std::string_view content, const ReadOptions& options) {
  return json_of(Dataset::read(runtime, {folder.write(name, content)}, options).settle());
}

std::string DataFixture::warnings_during(const std::function<void()>& action) {
  // Warnings arrive in order, so all have come once a mark has.
  const auto take_log = [this] {
    runtime.warn("(mark)");
    std::string lines;
    REQUIRE(testing::eventually([&] {
      const std::lock_guard lock{log_mutex};
      lines += std::exchange(log, {});
      return lines.ends_with("(mark)\n");
    }));
    lines.pop_back();
    return lines.substr(0, lines.rfind('\n') + 1);
  };
  take_log();
  action();
  return take_log();
}

std::string json_of(const Dataset& dataset) {
  std::string lines;
  for (const Batch& batch : dataset.batches()) lines += to_json_lines(batch);
  return lines;
}

Numbers numbers_of(const Batch& batch, const std::string& column) {
  const auto* values = batch->GetColumnByName(column)->data()->GetValues<std::int64_t>(1);
  return {values, values + batch->num_rows()};
}

Numbers numbers_of(BatchReader batches, const std::string& column) {
  Numbers numbers;
  for (const Batch& batch : batches) {
    const Numbers more = numbers_of(batch, column);
    numbers.insert(numbers.end(), more.begin(), more.end());
  }
  return numbers;
}

Numbers integers_below(std::int64_t end) {
  Numbers numbers(end);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

Numbers sorted(Numbers numbers) {
  std::sort(numbers.data(), numbers.data() + numbers.size());
  return numbers;
}

Batch with_column(const Batch& batch, const std::string& name, const Numbers& numbers) {
  const auto column =
      std::make_shared<arrow::Int64Array>(std::ssize(numbers), arrow::Buffer::FromVector(numbers));
  return *batch->AddColumn(batch->num_columns(), name, column);
}

}  // namespace troupe::datasets
