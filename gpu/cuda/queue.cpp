#include "queue.hpp"

#include <algorithm>

#include "handles.hpp"

namespace troupe::gpu {

void* Queue::scratch(std::size_t bytes) {
  // Outgrown buffers are kept, since freeing one waits for the whole GPU with no deadline. Each is at
  // least twice the last, so together they are smaller than the newest.
  if (scratch_.empty() || scratch_.back().bytes() < bytes) {
    const std::size_t doubled = scratch_.empty() ? 0 : 2 * scratch_.back().bytes();
    scratch_.push_back(allocate_buffer(std::max(bytes, doubled), compute::Memory::Device));
  }
  return address_of(scratch_.back());
}

}  // namespace troupe::gpu
