#pragma once

#include <troupe/compute/device.hpp>

#include <memory>

namespace troupe::testing {

/// The twin of every kernel: plain loops over doubles, written to be read rather than to be fast.
/// Work is done when a call returns, and the host may read all of its memory.
[[nodiscard]] std::unique_ptr<compute::Device> make_plain_device();

}  // namespace troupe::testing
