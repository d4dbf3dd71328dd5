#pragma once

#include <span>
#include <string>
#include <vector>

namespace troupe::gpu {

/// What a rank tells the others before a group is formed.
struct RankInfo {
  std::string gpu_uuid;
  int nccl_version = 0;
  std::string host;
  std::string process_table;  ///< Equal for two ranks if and only if they can watch each other's process.
  int process = 0;
  std::string group_id;  ///< NCCL's bytes, from rank 0.
};

/// Fills in the fields that describe the calling process.
[[nodiscard]] RankInfo this_process();

[[nodiscard]] std::string to_introduction(const RankInfo& info);

/// Throws InvalidArgument, naming the ranks, if they cannot form a group.
[[nodiscard]] std::vector<RankInfo> read_introductions(std::span<const std::string> introductions,
                                                       std::size_t ranks_per_gpu);

}  // namespace troupe::gpu
