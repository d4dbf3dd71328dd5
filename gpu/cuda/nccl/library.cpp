#include "library.hpp"

#include <troupe/runtime/error.hpp>

#include <fmt/core.h>

#include "errors.hpp"

namespace troupe::gpu {

int Nccl::version_code() const {
  int code = 0;
  check_nccl(get_version(&code), "tell its version");
  return code;
}

std::string Nccl::explain(ncclResult_t result) const {
  const char* detail = last_error(nullptr);
  if (!detail || *detail == '\0') return error_text(result);
  return fmt::format("{}; {}", error_text(result), detail);
}

const Nccl& nccl() {
  static const Nccl functions;
  return functions;
}

void check_nccl(ncclResult_t result, const char* action) {
  if (result == ncclSuccess || result == ncclInProgress) return;
  throw_library_failure(fmt::format("NCCL cannot {}: {}", action, nccl().explain(result)));
}

LibraryUse describe_nccl() {
  LibraryUse use{.name = "NCCL", .built = Version::of_library(NCCL_VERSION_CODE), .without_it = without_nccl};
  try {
    use.loaded = Version::of_library(nccl().version_code());
    use.location = nccl().library.path();
  } catch (const NotFound& error) {
    use.location = error.what();
  }
  return use;
}

}  // namespace troupe::gpu
