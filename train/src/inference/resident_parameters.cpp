#include "inference/resident_parameters.hpp"

#include <troupe/compute/ops/pack_matrix.hpp>
#include <troupe/runtime/error.hpp>

#include "nn/host_transfers.hpp"

#include <algorithm>

namespace troupe::train {

ResidentParameters::ResidentParameters(const Layout& layout, compute::DType type, Arena& arena)
    : layout_{layout}, type_{type}, device_{arena.device()}, copied_{device_.make_event()} {
  for (const Layer& layer : layout) {
    LayerTensors& tensors = layers_.emplace_back();
    for (const Parameter& parameter : layer)
      tensors.weights.push_back(arena.take(type, parameter.rows + parameter.padding_rows, parameter.cols));
  }
}

void ResidentParameters::load(const ParameterSource& weights, bool frozen_only) {
  std::vector<float> values;
  std::vector<compute::BFloat16> rounded;
  for (std::size_t layer = 0; layer < layout_.size(); ++layer) {
    for (std::size_t index = 0; index < layout_[layer].size(); ++index) {
      const Parameter& parameter = layout_[layer][index];
      if (frozen_only && !parameter.frozen) continue;
      values.resize(parameter.padded_size());
      weights(parameter, 0, std::span{values}.first(parameter.size()));
      std::ranges::fill(std::span{values}.subspan(parameter.size()), 0.0F);
      if (type_ == compute::DType::BF16) {
        rounded.resize(values.size());
        std::ranges::transform(values, rounded.begin(),
                               [](float value) { return compute::BFloat16::from(value); });
        replace({layer, index}, std::as_bytes(std::span{rounded}));
      } else {
        replace({layer, index}, std::as_bytes(std::span{values}));
      }
    }
  }
}

void ResidentParameters::replace(nn::Weight weight, std::span<const std::byte> values) {
  const Parameter& parameter = layout_.at(weight.layer).at(weight.index);
  const compute::Tensor& target = layers_[weight.layer].weights[weight.index];
  if (values.size() != target.bytes())
    throw InternalError{"the new values of " + parameter.name + " do not fit"};
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): it is only read.
  const compute::Tensor source{const_cast<std::byte*>(values.data()), type_, target.rows, target.cols};
  if (parameter.packed) {
    device_.run(compute::PackMatrix{source, target});
  } else {
    device_.copy(compute::Stream::Compute, source, target);
  }
  device_.record(compute::Stream::Compute, copied_);
  device_.synchronize(copied_, nn::device_timeout);
}

std::size_t ResidentParameters::bytes() const { return count_parameters(layout_) * size_of(type_); }

}  // namespace troupe::train
