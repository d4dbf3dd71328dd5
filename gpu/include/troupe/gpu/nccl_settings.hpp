#pragma once

#include <troupe/gpu/cuda.hpp>

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

/// NCCL takes its settings from environment variables, and from config files for those that are not set.
namespace troupe::gpu {

/// The files that NCCL reads: NCCL_CONF_FILE or else ~/.nccl.conf, and then /etc/nccl.conf.
[[nodiscard]] std::vector<std::string> nccl_config_files();

/// Sets a variable to `value()`, unless the environment or one of those files has it. NCCL prefers a variable
/// to a file, so setting it in any case would override the site's choice. Call it before the process first
/// uses NCCL. It warns of a line that tries to set the variable in a form that NCCL misreads.
void set_nccl_default(const std::string& name, const std::function<std::string()>& value,
                      const Warn& warn = warn_on_stderr);

/// For tests: how many ranks may share one GPU. It is TROUPE_TEST_RANKS_PER_GPU, or else 1.
/// Throws InvalidArgument unless that is a number from 1 to 8.
[[nodiscard]] std::size_t ranks_per_gpu();

}  // namespace troupe::gpu
