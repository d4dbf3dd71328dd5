#pragma once

#include <troupe/gpu/version_rules.hpp>

#include <cstdint>
#include <string>
#include <vector>

namespace troupe::cli {

/// What `troupe doctor` looks at besides GPUs.
struct Machine {
  unsigned cores = 0;                     ///< That this process may run on.
  std::vector<std::string> cpu_features;  ///< Those that Troupe's vector code can use.
  std::uint64_t memory_bytes = 0;         ///< The machine's, or the container's limit if that is lower.
  std::uint64_t available_memory_bytes = 0;
  std::uint64_t shm_bytes = 0;  ///< Of /dev/shm; 0 if there is none.
  std::uint64_t free_shm_bytes = 0;
  std::string refused_calls;  ///< The system calls that a cluster needs and that fail here, with the reasons.
};

[[nodiscard]] Machine examine_machine();

[[nodiscard]] std::vector<gpu::Finding> judge_machine(const Machine& machine);

/// Such as "23.5 GiB".
[[nodiscard]] std::string in_gibibytes(std::uint64_t bytes);

}  // namespace troupe::cli
