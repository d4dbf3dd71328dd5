#pragma once

#include <troupe/compute/device.hpp>

#include <cstddef>
#include <memory>

namespace troupe::compute {

/// This machine's processor, using the widest vector instructions that it has.
///
/// Work is done by the time a call returns, and the host may read all of its memory. It computes on
/// BF16 tensors by converting them to F32 and back, which gives bf16's rounding but not its speed.
[[nodiscard]] std::unique_ptr<Device> make_cpu_device(std::size_t threads);

/// How many cores this process may run on.
[[nodiscard]] std::size_t usable_cores();

}  // namespace troupe::compute
