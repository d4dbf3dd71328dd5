#pragma once

#include <troupe/gpu/discovery.hpp>
#include <troupe/runtime/detail/device_backend.hpp>

#include <memory>

namespace troupe::gpu {

[[nodiscard]] std::unique_ptr<detail::DeviceBackend> make_array_backend(const GpuInfo& gpu);

}  // namespace troupe::gpu
