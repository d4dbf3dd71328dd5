#pragma once

#include "batch.hpp"
#include "gemm.hpp"
#include "queue.hpp"

namespace troupe::gpu {

/// Attention or its backward pass as matrix multiplications with a softmax between them, for any type and
/// shape. It leaves the same statistics as cuDNN, so the two passes need not choose alike. It uses the
/// queue's scratch memory, which at most grows in proportion to the length.
void attend_unfused(Queue& queue, GemmEngine& gemm, const DenseBatch& batch);

}  // namespace troupe::gpu
