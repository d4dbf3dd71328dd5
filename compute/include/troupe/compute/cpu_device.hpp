#pragma once

#include <troupe/compute/device.hpp>

#include <cstddef>
#include <memory>

namespace troupe::compute {

/// This machine's processor, using the widest vector instructions that it has.
///
/// Work is done by the time a call returns, and the host may read all of its memory. It multiplies BF16
/// matrices with bf16 instructions if the processor has them. All else is computed in fp32 and then rounded.
[[nodiscard]] std::unique_ptr<Device> make_cpu_device(std::size_t threads);

/// Whether this processor has AVX-512 BF16 or AMX. Without them, bf16 saves memory but no time.
[[nodiscard]] bool has_bf16_instructions();

/// How many cores this process may run on.
[[nodiscard]] std::size_t usable_cores();

}  // namespace troupe::compute
