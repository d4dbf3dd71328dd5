#include "slurm_allocation.hpp"

#include <troupe/runtime/error.hpp>

#include "options.hpp"
#include "processes.hpp"
#include "text.hpp"

namespace troupe::cli {
namespace {

std::string output_of_scontrol(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), "scontrol");
  return output_of({.arguments = arguments}, std::chrono::minutes{2});
}

/// Of a list such as "gpu:a100:2(IDX:0,3),nic:1".
std::uint64_t gpus_in(std::string_view resources) {
  std::uint64_t count = 0;
  for (const std::string_view resource : split(resources, ',')) {
    if (!resource.starts_with("gpu:")) continue;
    count += parse_count("Slurm's count of GPUs", split(resource.substr(0, resource.find('(')), ':').back());
  }
  return count;
}

}  // namespace

std::map<std::string, std::uint64_t> gpus_by_host_list(std::string_view details) {
  constexpr std::string_view hosts_key = "Nodes=";
  constexpr std::string_view resources_key = "GRES=";
  std::map<std::string, std::uint64_t> gpus;
  for (const std::string_view line : split(details, '\n')) {
    const std::vector<std::string_view> fields = split(line, ' ');
    if (fields.size() < 2 || !fields[0].starts_with(hosts_key) || !fields[1].starts_with("CPU_IDs="))
      continue;
    std::uint64_t& count = gpus[std::string{fields[0].substr(hosts_key.size())}];
    for (const std::string_view field : fields) {
      if (field.starts_with(resources_key)) count = gpus_in(field.substr(resources_key.size()));
    }
  }
  return gpus;
}

std::map<std::uint64_t, std::vector<std::string>> slurm_machines_by_gpus(const std::string& except) {
  const std::optional<std::string> job = variable("SLURM_JOB_ID");
  if (!job) throw InvalidArgument{"`troupe slurm` runs in a batch script, where SLURM_JOB_ID is set"};
  std::map<std::uint64_t, std::vector<std::string>> machines;
  for (const auto& [list, gpus] : gpus_by_host_list(output_of_scontrol({"show", "job", "--details", *job}))) {
    const std::string names = output_of_scontrol({"show", "hostnames", list});
    for (const std::string_view name : split(names, '\n')) {
      if (name != except) machines[gpus].emplace_back(name);
    }
  }
  if (machines.empty())
    throw InvalidData{"`scontrol show job --details " + *job + "` lists no other machine"};
  return machines;
}

}  // namespace troupe::cli
