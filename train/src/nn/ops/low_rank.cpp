#include <troupe/compute/ops/matmul.hpp>

#include "nn/ops/shared.hpp"

namespace troupe::train::nn {
namespace {

/// One band's part of each operand.
struct LowRankBand {
  Range columns;
  std::size_t rank = 0;
  std::size_t first_narrow = 0;
  std::size_t first_weight_row = 0;

  [[nodiscard]] compute::MatrixView of_base(const compute::Tensor& base) const {
    return {base, columns.first, columns.count};
  }
  [[nodiscard]] compute::MatrixView of_narrow(const compute::Tensor& narrow) const {
    return {narrow, first_narrow, rank};
  }
  [[nodiscard]] compute::MatrixView of_weight(const compute::Tensor& weight) const {
    return {weight.slice_rows(first_weight_row, columns.count)};
  }
};

}  // namespace

Value add_low_rank(Value base, Value narrow, Weight weight, const std::vector<Range>& bands, float scale) {
  Graph& graph = base.graph();
  const Parameter& parameter = graph.model()[weight];
  require_input(parameter.name, narrow, base.type(), bands.size() * parameter.cols);
  require_same_rows(parameter.name, base, narrow);
  std::vector<LowRankBand> parts;
  parts.reserve(bands.size());
  std::size_t rows = 0;
  for (const Range& columns : bands) {
    parts.push_back({columns, parameter.cols, parts.size() * parameter.cols, rows});
    rows += columns.count;
  }
  const Value output = graph.like(base);

  const auto forward = [=](const Frame& frame) {
    for (const LowRankBand& band : parts) {
      frame.device().run(compute::MatMul{band.of_narrow(frame[narrow]),
                                         band.of_weight(frame[weight]).transposed(),
                                         band.of_base(frame[output]), scale, true});
    }
  };
  const auto backward = [=](const Frame& frame) {
    const compute::Tensor d_weight = frame.gradient(weight);
    const compute::Tensor d_narrow = frame.gradient(narrow);
    for (const LowRankBand& band : parts) {
      const compute::MatrixView d_output = band.of_base(frame.gradient(output));
      if (d_weight.present())
        frame.device().run(compute::MatMul{d_output.transposed(), band.of_narrow(frame[narrow]),
                                           band.of_weight(d_weight), scale, true});
      if (d_narrow.present())
        frame.device().run(
            compute::MatMul{d_output, band.of_weight(frame[weight]), band.of_narrow(d_narrow), scale});
    }
  };
  return graph.add({.inputs = {base, narrow},
                    .outputs = {output},
                    .weights = {weight},
                    .saved = {narrow},
                    .differentiated = {narrow},
                    .passes_gradient_to = base,
                    .memory = Node::Memory::InPlace,
                    .forward = forward,
                    .backward = backward});
}

}  // namespace troupe::train::nn
