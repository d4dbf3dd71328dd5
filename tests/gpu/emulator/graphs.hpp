#pragma once

#include <cuda_runtime_api.h>

#include <functional>

/// What the rest of the emulated runtime needs to know of the calling thread's stream capture.
namespace troupe::emulator {

[[nodiscard]] bool is_being_captured(cudaStream_t stream);
[[nodiscard]] bool capture_is_broken();
void add_to_capture(std::function<bool()> work);

/// For a call that CUDA forbids to a thread while it captures. If the thread does, this invalidates the
/// capture and returns true.
[[nodiscard]] bool breaks_capture();

}  // namespace troupe::emulator
