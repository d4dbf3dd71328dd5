#pragma once

#include <compare>
#include <string>

namespace troupe::gpu {

/// A version of CUDA or of a library, or a GPU's compute capability. Compares as numbers.
struct Version {
  int major = 0;
  int minor = 0;
  int patch = 0;

  auto operator<=>(const Version&) const = default;

  /// Decodes the number that the CUDA driver and runtime report: 12090 is 12.9.
  [[nodiscard]] static constexpr Version of_cuda(int code) { return {code / 1000, code % 1000 / 10}; }

  /// Decodes the number that cuBLAS, cuDNN and NCCL report: 22809 is 2.28.9. Numbers under 10000 are
  /// from before cuDNN 9 and NCCL 2.9, which gave the minor version one digit: 8907 is 8.9.7.
  [[nodiscard]] static constexpr Version of_library(int code) {
    const int major_unit = code < 10000 ? 1000 : 10000;
    return {code / major_unit, code % major_unit / 100, code % 100};
  }
};

/// Such as "12.9", or "2.28.9" if the patch number is not 0.
[[nodiscard]] std::string to_string(const Version& version);

}  // namespace troupe::gpu
