#include "queue.hpp"

#include "errors.hpp"

namespace troupe::gpu {

void Queue::clear(const compute::Tensor& tensor) const {
  if (tensor.size() == 0) return;
  check_cuda(cudaMemsetAsync(tensor.data, 0, tensor.bytes(), stream_), "cannot clear memory");
}

}  // namespace troupe::gpu
