#include "parallel/parts.hpp"

#include <algorithm>
#include <map>

namespace troupe::train {
namespace {

/// Calls `visit(first element in the whole, first in the part, count)` for each run of a part's elements.
template <class Visit>
void for_each_run(const Parameter& parameter, const nn::Slices& slices, const Visit& visit) {
  const std::size_t repeats = slices.of_columns ? parameter.rows : 1;
  const std::size_t unit = slices.of_columns ? 1 : parameter.cols;
  std::size_t at = 0;
  for (std::size_t row = 0; row < repeats; ++row) {
    for (const nn::Range& range : slices.ranges) {
      visit(row * parameter.cols + range.first * unit, at, range.count * unit);
      at += range.count * unit;
    }
  }
}

void read_part(const ParameterSource& source, const Parameter& parameter, const nn::Slices& slices,
               std::size_t first, std::span<float> values) {
  if (values.empty()) return;
  // Columns lie in many short runs, so the rows that have them are read at once.
  std::vector<float> rows;
  std::size_t rows_start = 0;
  if (slices.of_columns) {
    rows_start = first / slices.count() * parameter.cols;
    rows.resize(((first + values.size() - 1) / slices.count() + 1) * parameter.cols - rows_start);
    source(parameter, rows_start, rows);
  }
  for_each_run(parameter, slices, [&](std::size_t in_whole, std::size_t in_part, std::size_t count) {
    const std::size_t begin = std::max(in_part, first);
    const std::size_t end = std::min(in_part + count, first + values.size());
    if (begin >= end) return;
    const std::span<float> target = values.subspan(begin - first, end - begin);
    const std::size_t from = in_whole + (begin - in_part);
    if (slices.of_columns) {
      std::copy_n(&rows[from - rows_start], target.size(), target.begin());
    } else {
      source(parameter, from, target);
    }
  });
}

}  // namespace

ParameterSource source_of_parts(const nn::Model& model, ParameterSource whole) {
  std::map<std::string, nn::Weight> weights;
  for (std::size_t layer = 0; layer < model.layout().size(); ++layer) {
    for (std::size_t index = 0; index < model.layout()[layer].size(); ++index)
      weights[model[{layer, index}].name] = {layer, index};
  }
  return [&model, weights, source = std::move(whole)](const Parameter& part, std::size_t first,
                                                      std::span<float> values) {
    const nn::Weight weight = weights.at(part.name);
    if (const std::optional<nn::Slices>& slices = model.slices(weight)) {
      read_part(source, model.whole(weight), *slices, first, values);
    } else {
      source(part, first, values);
    }
  };
}

void put_part(const Parameter& parameter, const nn::Slices& slices, std::span<const float> part,
              std::span<float> whole) {
  for_each_run(parameter, slices, [&](std::size_t in_whole, std::size_t in_part, std::size_t count) {
    std::ranges::copy(part.subspan(in_part, count), whole.subspan(in_whole).begin());
  });
}

}  // namespace troupe::train
