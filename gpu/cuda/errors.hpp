#pragma once

#include <cuda_runtime_api.h>

#include <string>

namespace troupe::gpu {

/// Unless the status is success, throws "<action>: <reason>": as DeviceLost if the error leaves the
/// process's CUDA context unusable, and otherwise as OutOfMemory, Unsupported or InternalError.
void check_cuda(cudaError_t status, const char* action);

/// Throws a failure of cuBLAS, cuDNN or NCCL. They hide a lost context behind codes of their own, so
/// this asks CUDA, and throws DeviceLost if that is the cause.
[[noreturn]] void throw_library_failure(const std::string& message);

}  // namespace troupe::gpu
