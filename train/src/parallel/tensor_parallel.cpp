#include "parallel/tensor_parallel.hpp"

namespace troupe::train {

using Along = nn::Division::Along;

std::optional<nn::Slices> TensorParallel::part_of(const Parameter& parameter, std::size_t /*layer*/,
                                                  const nn::Division& division) const {
  const compute::Rank rank = group_.rank();
  const compute::WorldSize world = group_.world();
  if (division.along == Along::Nothing || division.units < world.value) return std::nullopt;
  nn::Slices slices{.of_columns =
                        division.along == Along::Inputs || parameter.kind == Parameter::Kind::Vector};
  std::vector<std::size_t> sections = division.sections;
  if (division.along == Along::Inputs || sections.empty())
    sections = {slices.of_columns ? parameter.cols : parameter.rows};

  // Kernels are fastest on widths in whole 8s, so many small units are assigned 8 at a time.
  const std::size_t step = division.units % 8 == 0 && division.units >= 64 * world.value ? 8 : 1;
  const auto first_unit = [&](std::size_t of) { return division.units / step * of / world.value * step; };
  std::size_t start = 0;
  for (const std::size_t section : sections) {
    const std::size_t unit = section / division.units;
    slices.ranges.push_back({start + first_unit(rank.value) * unit,
                             (first_unit(rank.value + 1) - first_unit(rank.value)) * unit});
    start += section;
  }
  return slices;
}

bool TensorParallel::divides(const nn::Division& division, Along along) const {
  return division.along == along && division.units >= group_.world().value;
}

nn::Projection TensorParallel::own_share(nn::Projection projection) const {
  projection.adds_terms = !divides(projection.division, Along::Inputs) || group_.rank().value == 0;
  return projection;
}

nn::Value TensorParallel::fan_out(nn::Value input, const nn::Division& division) const {
  if (!divides(division, Along::Outputs)) return input;
  const nn::Value output = input.graph().like(input);
  return input.graph().add({.inputs = {input},
                            .outputs = {output},
                            .passes_gradient_to = input,
                            .memory = nn::Node::Memory::View,
                            .exchanges = true,
                            .backward = [output, &group = group_](const nn::Frame& frame) {
                              frame.exchange([&] { group.all_reduce(frame.gradient(output)); });
                            }});
}

nn::Value TensorParallel::sum_shares(nn::Value share, const nn::Division& division) const {
  if (!divides(division, Along::Inputs)) return share;
  const nn::Value sum = share.graph().like(share);
  return share.graph().add({.inputs = {share},
                            .outputs = {sum},
                            .passes_gradient_to = share,
                            .memory = nn::Node::Memory::InPlace,
                            .exchanges = true,
                            .forward = [sum, &group = group_](const nn::Frame& frame) {
                              frame.exchange([&] { group.all_reduce(frame[sum]); });
                            }});
}

nn::Value TensorParallel::project(nn::Value input, const nn::Projection& projection,
                                  std::optional<nn::Value> residual) const {
  return sum_shares(nn::linear(fan_out(input, projection.division), own_share(projection), residual),
                    projection.division);
}

nn::Value TensorParallel::project_through_gelu(nn::Value input, const nn::Projection& up,
                                               const nn::Projection& down,
                                               std::optional<nn::Value> residual) const {
  return sum_shares(nn::linear_gelu_linear(fan_out(input, up.division), up, own_share(down), residual),
                    down.division);
}

}  // namespace troupe::train
