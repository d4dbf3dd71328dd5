#pragma once

#include <troupe/gpu/discovery.hpp>
#include <troupe/gpu/version.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::gpu {

/// A library that the CUDA module uses.
struct LibraryUse {
  std::string name;
  std::optional<Version> built;   ///< Empty if Troupe was built without it.
  std::optional<Version> loaded;  ///< Empty if it is not to be had.
  std::string location;           ///< The file that was loaded, or why none was.
  std::string without_it;         ///< What is lost without it. Empty if nothing can run without it.
};

/// What the CUDA module was built with, and what it finds at run time.
struct CudaBuild {
  Version toolkit;
  std::vector<Version> machine_code;  ///< The compute capabilities that kernels were compiled for.
  std::vector<Version> ptx;           ///< Those for which the driver can compile kernels later.
  std::vector<LibraryUse> libraries;
};

enum class Verdict : std::uint8_t { Ok, Warning, Error };

/// "ok", "warning" or "error".
[[nodiscard]] std::string_view to_string(Verdict verdict);

struct Finding {
  std::string subject;  ///< Such as "driver", "GPU 0" or "NCCL".
  Verdict verdict = Verdict::Ok;
  std::string detail;
  std::string remedy;  ///< Empty if the verdict is Ok.
};

/// What to do about versions that do not go together.
enum class Mismatches : std::uint8_t { Refuse, Allow };

/// Reads a value of TROUPE_SKIP_CUDA_CHECK: "1" allows mismatches; null, "" and "0" refuse them.
/// Throws InvalidArgument for any other.
[[nodiscard]] Mismatches parse_skip_cuda_check(const char* value);

/// The version rules of docs/gpu.md: a finding for the driver, for each GPU and for each library.
[[nodiscard]] std::vector<Finding> judge(const CudaBuild& build, const Inventory& inventory,
                                         Mismatches mismatches);

}  // namespace troupe::gpu
