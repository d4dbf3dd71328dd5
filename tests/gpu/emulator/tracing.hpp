#pragma once

#include <functional>

/// As the driver does, the emulator loads the library that CUDA_INJECTION64_PATH names. It then tells the
/// stand-in CUPTI of each piece of work.
namespace troupe::emulator {

/// Returns `work` itself if there is no tracer.
[[nodiscard]] std::function<bool()> traced(std::function<bool()> work, const char* name);

/// The mangled name of a kernel, or null if there is no tracer.
[[nodiscard]] const char* name_for_tracer(const void* kernel);

}  // namespace troupe::emulator
