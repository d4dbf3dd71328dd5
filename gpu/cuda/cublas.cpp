#include "cublas.hpp"

#include <troupe/runtime/error.hpp>

#include <fmt/core.h>

#include "errors.hpp"

namespace troupe::gpu {

const Cublas& cublas() {
  static const Cublas functions;
  return functions;
}

void check_cublas(cublasStatus_t status, const char* action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  const std::string message = fmt::format("cuBLAS cannot {}: {}", action, cublas().status_text(status));
  if (status == CUBLAS_STATUS_ALLOC_FAILED) throw OutOfMemory{message};
  throw_library_failure(message);
}

LibraryUse describe_cublas() {
  LibraryUse use{.name = "cuBLAS", .built = Version::of_library(CUBLAS_VERSION)};
  try {
    use.loaded = Version::of_library(static_cast<int>(cublas().version()));
    use.location = cublas().library.path();
  } catch (const NotFound& error) {
    use.location = error.what();
  }
  return use;
}

}  // namespace troupe::gpu
