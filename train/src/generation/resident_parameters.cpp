#include "generation/resident_parameters.hpp"

#include "nn/host_link.hpp"

#include <algorithm>

namespace troupe::train {

ResidentParameters::ResidentParameters(const Layout& layout, const ParameterSource& weights,
                                       compute::DType type, Arena& arena) {
  compute::Device& device = arena.device();
  const compute::Event copied = device.make_event();
  for (const Layer& layer : layout) {
    LayerTensors& tensors = layers_.emplace_back();
    for (const Parameter& parameter : layer) {
      std::vector<float> values(parameter.padded_size());
      weights(parameter, 0, std::span{values}.first(parameter.size()));
      std::vector<compute::BFloat16> rounded(type == compute::DType::BF16 ? values.size() : 0);
      std::ranges::transform(std::span{values}.first(rounded.size()), rounded.begin(),
                             compute::BFloat16::from);

      const compute::Tensor target =
          arena.take(type, parameter.rows + parameter.padding_rows, parameter.cols);
      void* host = rounded.empty() ? static_cast<void*>(values.data()) : rounded.data();
      device.copy(compute::Stream::Compute, {host, type, 1, values.size()}, target);
      device.record(compute::Stream::Compute, copied);
      device.synchronize(copied, nn::device_timeout);
      tensors.weights.push_back(target);
      bytes_ += parameter.size() * size_of(type);
    }
  }
}

}  // namespace troupe::train
