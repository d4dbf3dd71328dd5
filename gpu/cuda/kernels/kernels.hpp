#pragma once

#include <troupe/compute/tensor.hpp>

#include "queue.hpp"

/// Troupe's own kernels. Each call queues work and returns; an empty tensor queues nothing.
/// None uses atomics, so the same inputs give the same bits.
///
/// These are the ones that a linear layer borrows from the other files of ops/.
namespace troupe::gpu::kernels {

using compute::Tensor;

/// output = GELU(input).
void gelu(Queue& queue, const Tensor& input, const Tensor& output);

/// gradient *= the derivative of GELU at input.
void gelu_backward(Queue& queue, const Tensor& input, const Tensor& gradient);

/// Adds bias to each row of output.
void add_bias(Queue& queue, const Tensor& bias, const Tensor& output);

/// Adds each row of input to F32 total.
void add_rows(Queue& queue, const Tensor& input, const Tensor& total);

}  // namespace troupe::gpu::kernels
