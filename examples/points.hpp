#pragma once

// The data of the two classifier examples: points in a plane, each with a label of 0 or 1.

#include <troupe/datasets/datasets.hpp>

#include <arrow/array.h>
#include <arrow/builder.h>
#include <arrow/record_batch.h>

#include <cmath>

struct Points {
  std::vector<float> coordinates;  ///< x and y of each.
  std::vector<std::int32_t> labels;

  explicit Points(const troupe::datasets::Batch& batch) {
    const auto& x = column<arrow::DoubleArray>(batch, "x");
    const auto& y = column<arrow::DoubleArray>(batch, "y");
    const auto& label = column<arrow::Int64Array>(batch, "label");
    for (std::int64_t row = 0; row < batch->num_rows(); ++row) {
      if (label.Value(row) != 0 && label.Value(row) != 1) throw troupe::InvalidData{"a label must be 0 or 1"};
      coordinates.insert(coordinates.end(),
                         {static_cast<float>(x.Value(row)), static_cast<float>(y.Value(row))});
      labels.push_back(static_cast<std::int32_t>(label.Value(row)));
    }
  }

 private:
  template <class Array>
  static const Array& column(const troupe::datasets::Batch& batch, const std::string& name) {
    const auto* array = dynamic_cast<const Array*>(batch->GetColumnByName(name).get());
    if (array == nullptr || array->null_count() != 0)
      throw troupe::InvalidData{"x and y must be float64 and label int64, with no nulls; " + name +
                                " is not"};
    return *array;
  }
};

/// Points spread evenly over a square. Those within a circle of half its area have the label 1.
inline troupe::datasets::Batch make_up_points(const troupe::datasets::Batch& ids, const double& offset) {
  arrow::DoubleBuilder xs;
  arrow::DoubleBuilder ys;
  arrow::Int64Builder labels;
  for (const auto id : static_cast<const arrow::Int64Array&>(*ids->column(0))) {
    const double x = 4 * std::fmod(offset + static_cast<double>(id.value_or(0)) * 0.7548776662, 1) - 2;
    const double y = 4 * std::fmod(offset + static_cast<double>(id.value_or(0)) * 0.5698402910, 1) - 2;
    if (!xs.Append(x).ok() || !ys.Append(y).ok() || !labels.Append(x * x + y * y < 2.55 ? 1 : 0).ok())
      throw troupe::OutOfMemory{"no room for the points"};
  }
  return arrow::RecordBatch::Make(
      arrow::schema({{"x", arrow::float64()}, {"y", arrow::float64()}, {"label", arrow::int64()}}),
      ids->num_rows(), {*xs.Finish(), *ys.Finish(), *labels.Finish()});
}
