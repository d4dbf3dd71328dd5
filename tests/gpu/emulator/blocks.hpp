#pragma once

#include <vector_types.h>

#include <functional>

#include "kernels/platform.cuh"

/// Runs a kernel's threads as fibers, one block at a time.
namespace troupe::emulator {

/// What the running thread can see.
struct ThreadState {
  uint3 thread;
  uint3 block;
  uint3 block_size;
  uint3 grid_size;
  float* shared;
};
extern ThreadState running;

/// Calls `thread` for every thread of the grid. Returns false if a warp's lanes did not all reach a shuffle.
[[nodiscard]] bool run_grid(const gpu::kernels::Grid& grid, const std::function<void()>& thread);

// Only for kernels.
void block_barrier();
[[nodiscard]] float shuffle_xor(float value, unsigned lane_mask);

}  // namespace troupe::emulator
