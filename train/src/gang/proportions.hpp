#pragma once

#include <troupe/runtime/context.hpp>
#include <troupe/train/config.hpp>

#include <string_view>
#include <vector>

namespace troupe::train {

/// A tensor split with an entry above 0: `asked`, or if that has none, the devices' free memory. `device` is
/// not Auto. Throws InvalidArgument, naming `option` and the entry, if there are more entries than GPUs.
[[nodiscard]] std::vector<double> proportions_for(const Context& context, const std::vector<double>& asked,
                                                  DeviceChoice device, std::string_view option);

}  // namespace troupe::train
