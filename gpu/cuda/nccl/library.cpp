#include "library.hpp"

#include <troupe/runtime/error.hpp>

#include <fmt/core.h>

#include <cstdlib>
#include <string_view>

#include "errors.hpp"

namespace troupe::gpu {
namespace {

/// For the failures that NCCL's users meet most. Empty for the rest.
std::string_view remedy_for(std::string_view detail) {
  if (detail.find("peer access is not supported") != std::string_view::npos) {
    const char* cumem = std::getenv("NCCL_CUMEM_HOST_ENABLE");
    if (cumem && std::string_view{cumem} == "0")
      return ". These GPUs lack peer access: set NCCL_P2P_DISABLE=1";
    return ". These GPUs lack peer access: set NCCL_CUMEM_HOST_ENABLE=0, or update the NVIDIA driver";
  }
  if (detail.find("/dev/shm/nccl-") != std::string_view::npos) {
    return ". Give /dev/shm more room, as with Docker's --shm-size=1g, or set NCCL_SHM_DISABLE=1";
  }
  return "";
}

}  // namespace

int Nccl::version_code() const {
  int code = 0;
  check_nccl(get_version(&code), "tell its version");
  return code;
}

std::string Nccl::explain(ncclResult_t result) const {
  const char* detail = last_error(nullptr);
  if (!detail || *detail == '\0') return error_text(result);
  return fmt::format("{}; {}{}", error_text(result), detail, remedy_for(detail));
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
