// Takes the place of cudnn.cpp in a build that has no cuDNN.

#include "fused.hpp"
#include "libraries.hpp"

namespace troupe::gpu {

LibraryUse describe_cudnn() { return {.name = "cuDNN", .without_it = without_cudnn}; }

std::unique_ptr<FusedAttention> make_fused_attention(Queue& /*queue*/, Version /*compute_capability*/) {
  return nullptr;
}

}  // namespace troupe::gpu
