#include "inference/stacked_adapters.hpp"

#include <troupe/runtime/error.hpp>
#include <troupe/train/nn/modules.hpp>

#include "files/adapter.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

namespace troupe::train {
namespace {

/// The tensors of a PEFT file, by name, each as a part of the stack has it.
using StackedTensors = std::map<std::string, std::vector<float>>;

/// An adapter's A has some rows of the stacked A, and its B some columns of the stacked B.
void put_in_stack(const Parameter& parameter, std::span<const float> values, std::size_t first_column,
                  std::size_t stacked_rank, StackedTensors& stack) {
  const bool is_a = parameter.name.ends_with("lora_A.weight");
  for (const Parameter::Band& band : parameter.bands) {
    std::vector<float>& stacked = stack[band.name];
    stacked.resize(stacked_rank * (is_a ? parameter.cols : band.rows));
    for (std::size_t row = 0; row < band.rows; ++row) {
      const std::size_t to = is_a ? (first_column + row) * parameter.cols : row * stacked_rank + first_column;
      std::ranges::copy(values.first(parameter.cols), std::span{stacked}.subspan(to).begin());
      values = values.subspan(parameter.cols);
    }
  }
}

}  // namespace

StackedAdapters::StackedAdapters(const std::vector<std::string>& folders, const ModelShape& shape) {
  for (const std::string& folder : folders) {
    const AdapterSpec own = read_adapter(folder, shape);
    parts_.push_back({folder, {.shape = shape, .adapter = own}, spec.rank});
    static_cast<void>(open_adapter_weights(folder, parts_.back().model));
    spec.targets.insert(spec.targets.end(), own.targets.begin(), own.targets.end());
    spec.rank += own.rank;
    std::vector<float>& row =
        scales.emplace_back(spec.rank - own.rank, 0.0F);  // The earlier adapters' columns.
    row.resize(spec.rank, static_cast<float>(own.scale()));
  }
  if (spec.rank > most_stacked_rank) {
    throw LimitExceeded{
        fmt::format("the adapters' ranks add up to {}; the limit is {}", spec.rank, most_stacked_rank)};
  }
  spec.alpha = static_cast<double>(spec.rank);
  scales.emplace(scales.begin());  // For no adapter.
  for (std::vector<float>& row : scales) row.resize(spec.rank);
}

ParameterSource StackedAdapters::weights(const ParameterSource& base) const {
  const auto stack = std::make_shared<StackedTensors>();
  for (const Part& part : parts_) {
    const ParameterSource source = open_adapter_weights(part.folder, part.model);
    for (const Layer& layer : trained_part(model_layout(part.model))) {
      for (const Parameter& parameter : layer) {
        std::vector<float> values(parameter.size());
        source(parameter, 0, values);
        put_in_stack(parameter, values, part.first_column, spec.rank, *stack);
      }
    }
  }
  return [stack, base](const Parameter& parameter, std::size_t first, std::span<float> values) {
    if (!parameter.name.starts_with(nn::adapter_prefix)) {
      base(parameter, first, values);
      return;
    }
    std::vector<float> whole;
    for (const Parameter::Band& band : parameter.bands)
      std::ranges::copy(stack->at(band.name), std::back_inserter(whole));
    std::ranges::copy(std::span{whole}.subspan(first, values.size()), values.begin());
  };
}

}  // namespace troupe::train
