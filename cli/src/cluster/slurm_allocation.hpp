#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::cli {

/// Slurm's lists of hosts, such as "gpu[1-3,7]", each with the GPUs that a job has on every host in it.
/// `details` is the output of `scontrol show job --details`.
[[nodiscard]] std::map<std::string, std::uint64_t> gpus_by_host_list(std::string_view details);

/// The machines of this batch job, except for `except`, by the number of GPUs that the job has on them.
[[nodiscard]] std::map<std::uint64_t, std::vector<std::string>> slurm_machines_by_gpus(
    const std::string& except);

}  // namespace troupe::cli
