// The stand-ins for cuBLASLt and NCCL are part of the emulated module, so it finds them in itself.

#include <dlfcn.h>

#include "libraries.hpp"

namespace troupe::gpu {

SharedLibrary open_nvidia_library(const std::string& /*name*/, int /*major_version*/) {
  static const char inside_this_module = 0;
  Dl_info self{};
  dladdr(&inside_this_module, &self);
  return SharedLibrary{{self.dli_fname}};
}

}  // namespace troupe::gpu
