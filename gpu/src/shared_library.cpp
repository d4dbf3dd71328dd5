#include <troupe/gpu/shared_library.hpp>
#include <troupe/runtime/error.hpp>

#include <dlfcn.h>
#include <fmt/core.h>
#include <link.h>

namespace troupe::gpu {

SharedLibrary::SharedLibrary(const std::vector<std::string>& candidates) {
  std::string first_reason;
  for (const std::string& candidate : candidates) {
    handle_ = dlopen(candidate.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_) {
      link_map* loaded = nullptr;
      path_ = dlinfo(handle_, RTLD_DI_LINKMAP, &loaded) == 0 ? loaded->l_name : candidate;
      return;
    }
    const char* reason = dlerror();
    if (first_reason.empty()) first_reason = reason ? reason : candidate;
  }
  throw NotFound{first_reason};
}

void* SharedLibrary::address_of(const char* name) const {
  void* address = dlsym(handle_, name);
  if (!address) throw NotFound{fmt::format("{} has no function {}", path_, name)};
  return address;
}

}  // namespace troupe::gpu
