// The real module and NVIDIA's real libraries, as far as they go without a GPU.

#include <troupe/gpu/cuda.hpp>
#include <troupe/gpu/shared_library.hpp>
#include <troupe/runtime/error.hpp>

#include <fmt/core.h>
#include <catch2/catch.hpp>

#include "attention.hpp"
#include "cudnn_attention.hpp"

namespace troupe::gpu {
namespace {

/// An H100 or an A100, as cuDNN describes a GPU.
std::string properties_of(Version capability) {
  const bool hopper = capability.major == 9;
  return fmt::format(
      R"({{"deviceVer": {}, "multiProcessorCount": {}, "maxSharedMemoryPerBlockOptin": {}, "warpSize": 32,
          "maxSharedMemoryPerBlock": 49152, "reservedSharedMemoryPerBlock": 1024, "maxRegistersPerSM": 65536,
          "regsPerBlock": 65536, "maxCtasPerSM": 32, "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048,
          "maxBlockSize": [1024, 1024, 64], "maxGridSize": [2147483647, 65535, 65535],
          "totalGlobalMem": 85000000000, "l2CacheSize": 41943040, "smClockRateKHz": 1410000,
          "memClockRateKHz": 1593000, "supportCoopLaunch": 1, "pciDeviceId": 0, "isTccDriver": 0,
          "cudaDeviceId": 0, "driverVer": {}, "deviceName": "described"}})",
      100 * capability.major, hopper ? 132 : 108, hopper ? 232448 : 166912, CUDART_VERSION);
}

TEST_CASE("the module loads, and finds every function that it needs in each library") {
  const CudaStatus status = examine_cuda();
  INFO(status.module);
  REQUIRE(status.build);
  for (const LibraryUse& library : status.build->libraries) {
    CAPTURE(library.name, library.location);
    CHECK(library.loaded.has_value() == library.built.has_value());
  }
}

TEST_CASE("cuDNN has an engine for GPT-2's attention, and declines a head of odd width") {
  // cuDNN asks for the driver's library, though it calls nothing in it until it loads a kernel.
  const SharedLibrary driver{{"libcuda.so.1", CUDA_DRIVER_STUB}};
  const Version capability = GENERATE(Version{9, 0}, Version{8, 0});
  const bool backward = GENERATE(false, true);
  CAPTURE(capability.major, backward);
  const auto rehearse = [&](std::size_t head_width) {
    rehearse_fused_attention(fused_shape_of({32, 1024, 12, head_width}, backward), capability,
                             properties_of(capability));
  };
  CHECK_NOTHROW(rehearse(64));
  CHECK_THROWS_AS(rehearse(63), Unsupported);
}

}  // namespace
}  // namespace troupe::gpu
