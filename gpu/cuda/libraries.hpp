#pragma once

#include <troupe/gpu/shared_library.hpp>
#include <troupe/gpu/version_rules.hpp>

#include <string>

/// cuBLASLt, cuDNN and NCCL are opened at run time instead of being linked. So the module loads without
/// them, `troupe doctor` can say which is missing, and a run needs only those that it uses.
namespace troupe::gpu {

/// Looks on the loader's path first, and then where the build found the library. Throws NotFound.
[[nodiscard]] SharedLibrary open_nvidia_library(const std::string& name, int major_version);

[[nodiscard]] LibraryUse describe_cublas();
[[nodiscard]] LibraryUse describe_cudnn();
[[nodiscard]] LibraryUse describe_nccl();

inline constexpr const char* without_cudnn = "attention in bf16 is several times slower";
inline constexpr const char* without_nccl = "a run can use only one GPU";

}  // namespace troupe::gpu

/// A function of a SharedLibrary, with the type that its header declares.
#define TROUPE_FUNCTION_OF(library, name) (library).function<decltype(::name)>(#name)
