#include "scratch.hpp"

#include <algorithm>

#include "handles.hpp"

namespace troupe::gpu {

void* Scratch::take(std::size_t bytes) {
  // Outgrown buffers are kept: a CUDA graph may use them, and freeing one waits for the whole GPU with no
  // deadline. Each is at least twice the last, so together they are smaller than the newest.
  if (buffers_.empty() || buffers_.back().bytes() < bytes) {
    const std::size_t doubled = buffers_.empty() ? 0 : 2 * buffers_.back().bytes();
    buffers_.push_back(allocate_buffer(std::max(bytes, doubled), compute::Memory::Device));
  }
  return address_of(buffers_.back());
}

}  // namespace troupe::gpu
