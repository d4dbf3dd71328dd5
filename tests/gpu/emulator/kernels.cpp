// The module's kernels, from the same source that nvcc compiles.

#include "cuda_language.hpp"

// The build lists every .cu file of the module here.
#include "all_kernels.inc"
