// The module's kernels, from the same source that nvcc compiles.

#include "cuda_language.hpp"

#include "kernels/cached_attention.cu"
#include "kernels/cross_entropy.cu"
#include "kernels/elementwise.cu"
#include "kernels/embedding.cu"
#include "kernels/layer_norm.cu"
#include "kernels/rotary.cu"
#include "kernels/softmax.cu"
#include "kernels/sums.cu"
#include "kernels/swiglu.cu"
