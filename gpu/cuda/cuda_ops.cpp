#include "cuda_ops.hpp"

#include "context.hpp"

namespace troupe::gpu {

void CudaOps::run_in_scope(const char* action, const std::function<void()>& call) const {
  const GpuContext::Scope scope{resources_.context, action};
  call();
}

}  // namespace troupe::gpu
