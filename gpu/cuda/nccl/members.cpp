#include "members.hpp"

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

Member read_introduction(const std::string& introduction, std::size_t rank) {
  Member member;
  std::istringstream text{introduction};
  text >> member.gpu_uuid >> member.nccl_version >> std::quoted(member.host) >>
      std::quoted(member.process_table) >> member.process;
  for (unsigned byte = 0; !text.eof() && text >> byte;) member.group_id += static_cast<char>(byte);
  if (!text)
    throw InvalidArgument{fmt::format("rank {}'s introduction is not from CudaDevice::introduce", rank)};
  return member;
}

}  // namespace

Member this_process() {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return {.host = host.data(), .process_table = own_process_table(), .process = getpid()};
}

std::string to_introduction(const Member& member) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text << member.gpu_uuid << ' ' << member.nccl_version << ' ' << std::quoted(member.host) << ' '
       << std::quoted(member.process_table) << ' ' << member.process;
  for (const char byte : member.group_id) text << ' ' << unsigned{static_cast<unsigned char>(byte)};
  return text.str();
}

std::vector<Member> read_introductions(std::span<const std::string> introductions,
                                       std::size_t ranks_per_gpu) {
  std::vector<Member> members;
  for (const std::string& introduction : introductions) {
    const std::size_t rank = members.size();
    Member member = read_introduction(introduction, rank);
    if (rank > 0 && member.nccl_version != members[0].nccl_version) {
      throw InvalidArgument{fmt::format(
          "rank 0 on {} has NCCL {}, and rank {} on {} has NCCL {}; install one version on every machine",
          members[0].host, to_string(Version::of_library(members[0].nccl_version)), rank, member.host,
          to_string(Version::of_library(member.nccl_version)))};
    }
    const auto sharer = std::ranges::find(members, member.gpu_uuid, &Member::gpu_uuid);
    if (std::cmp_greater_equal(std::ranges::count(members, member.gpu_uuid, &Member::gpu_uuid),
                               ranks_per_gpu)) {
      throw InvalidArgument{
          fmt::format("ranks {} and {} are both on {} of {}; NCCL needs a GPU for each rank",
                      sharer - members.begin(), rank, member.gpu_uuid, member.host)};
    }
    members.push_back(std::move(member));
  }
  return members;
}

}  // namespace troupe::gpu
