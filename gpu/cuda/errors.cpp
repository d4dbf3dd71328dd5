#include "errors.hpp"

#include <troupe/runtime/error.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace troupe::gpu {
namespace {

/// Whether every later call will fail too. Apart from two faults of the hardware and "unknown", these
/// are the errors of which driver_types.h says that the process must be relaunched. Some are numbers
/// because older toolkits lack their names.
bool is_sticky(cudaError_t status) {
  constexpr int contained = 226;
  constexpr int tensor_memory_leak = 721;
  constexpr int external_device = 911;
  constexpr auto sticky = std::to_array<int>(
      {cudaErrorECCUncorrectable, cudaErrorNvlinkUncorrectable, contained, cudaErrorIllegalAddress,
       cudaErrorLaunchTimeout, cudaErrorAssert, cudaErrorHardwareStackError, cudaErrorIllegalInstruction,
       cudaErrorMisalignedAddress, cudaErrorInvalidAddressSpace, cudaErrorInvalidPc, cudaErrorLaunchFailure,
       tensor_memory_leak, cudaErrorMpsClientTerminated, external_device, cudaErrorUnknown});
  return std::ranges::count(sticky, static_cast<int>(status)) != 0;
}

ErrorCode code_of_cuda(cudaError_t status) {
  if (is_sticky(status)) return ErrorCode::DeviceLost;
  switch (status) {
    case cudaErrorMemoryAllocation:
      return ErrorCode::OutOfMemory;
    case cudaErrorInsufficientDriver:
    case cudaErrorSystemDriverMismatch:
    case cudaErrorSystemNotReady:
    case cudaErrorNoDevice:
    case cudaErrorDevicesUnavailable:
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorUnsupportedPtxVersion:
      return ErrorCode::Unsupported;
    default:
      return ErrorCode::Internal;
  }
}

}  // namespace

void check_cuda(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  Error{code_of_cuda(status),
        fmt::format("{}: {} (CUDA error {})", action, cudaGetErrorString(status), static_cast<int>(status))}
      .raise();
}

void throw_library_failure(const std::string& message) {
  const cudaError_t status = cudaStreamQuery(nullptr);
  if (is_sticky(status)) check_cuda(status, message.c_str());
  throw InternalError{message};
}

}  // namespace troupe::gpu
