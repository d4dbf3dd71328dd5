#include "rank_info.hpp"

#include <troupe/gpu/version.hpp>
#include <troupe/runtime/error.hpp>

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <sstream>
#include <utility>

namespace troupe::gpu {
namespace {

/// The kernel's boot id and the PID namespace, or nothing if either is hidden.
std::string own_process_table() {
  std::string boot_id;
  std::ifstream{"/proc/sys/kernel/random/boot_id"} >> boot_id;
  std::error_code error;
  const std::string pid_namespace = std::filesystem::read_symlink("/proc/self/ns/pid", error);
  return boot_id.empty() || error ? "" : boot_id + pid_namespace;
}

RankInfo read_introduction(const std::string& introduction, std::size_t rank) {
  RankInfo info;
  std::istringstream text{introduction};
  text >> info.gpu_uuid >> info.nccl_version >> std::quoted(info.host) >> std::quoted(info.process_table) >>
      info.process;
  for (unsigned byte = 0; !text.eof() && text >> byte;) info.group_id += static_cast<char>(byte);
  if (!text)
    throw InvalidArgument{fmt::format("rank {}'s introduction is not from CudaDevice::introduce", rank)};
  return info;
}

}  // namespace

RankInfo this_process() {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return {.host = host.data(), .process_table = own_process_table(), .process = getpid()};
}

std::string to_introduction(const RankInfo& info) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text << info.gpu_uuid << ' ' << info.nccl_version << ' ' << std::quoted(info.host) << ' '
       << std::quoted(info.process_table) << ' ' << info.process;
  for (const char byte : info.group_id) text << ' ' << unsigned{static_cast<unsigned char>(byte)};
  return text.str();
}

std::vector<RankInfo> read_introductions(std::span<const std::string> introductions,
                                         std::size_t ranks_per_gpu) {
  std::vector<RankInfo> rank_infos;
  for (const std::string& introduction : introductions) {
    const std::size_t rank = rank_infos.size();
    RankInfo info = read_introduction(introduction, rank);
    if (rank > 0 && info.nccl_version != rank_infos[0].nccl_version) {
      throw InvalidArgument{fmt::format(
          "rank 0 on {} has NCCL {}, and rank {} on {} has NCCL {}; install one version on every machine",
          rank_infos[0].host, to_string(Version::of_library(rank_infos[0].nccl_version)), rank, info.host,
          to_string(Version::of_library(info.nccl_version)))};
    }
    const auto sharer = std::ranges::find(rank_infos, info.gpu_uuid, &RankInfo::gpu_uuid);
    if (std::cmp_greater_equal(std::ranges::count(rank_infos, info.gpu_uuid, &RankInfo::gpu_uuid),
                               ranks_per_gpu)) {
      throw InvalidArgument{
          fmt::format("ranks {} and {} are both on {} of {}; NCCL needs a GPU for each rank",
                      sharer - rank_infos.begin(), rank, info.gpu_uuid, info.host)};
    }
    rank_infos.push_back(std::move(info));
  }
  return rank_infos;
}

}  // namespace troupe::gpu
