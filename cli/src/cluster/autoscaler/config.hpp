#pragma once

#include <troupe/runtime/cluster_info.hpp>

#include "cluster/files.hpp"

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::cli {

struct NodeType {
  std::string name;
  std::uint32_t min = 0;
  std::uint32_t max = 0;
  Resources capacity;
  Labels labels;
  std::vector<std::string> start_options;  ///< Further ones for `troupe start`.
  std::vector<std::string> sbatch_options;
  Path pod;
};

enum class ProviderKind : std::uint8_t { Slurm, Kubernetes, Command };

struct AutoscalerConfig {
  ProviderKind provider = ProviderKind::Command;
  Duration idle_timeout = std::chrono::minutes{5};
  Duration start_timeout = std::chrono::minutes{10};
  std::vector<NodeType> types;
  Path folder;  ///< Of the config's file.
  std::vector<std::string> command;
  std::string server;  ///< HOST:PORT of Kubernetes's API. Empty inside a pod.
  Path credentials = "/var/run/secrets/kubernetes.io/serviceaccount";
};

[[nodiscard]] std::string_view name_of(ProviderKind provider);

/// Throws InvalidArgument if it cannot be read or is past 32 KiB.
[[nodiscard]] std::string read_autoscaler_config(const Path& file);
/// `file` is for messages and relative paths. Throws InvalidArgument, naming the key.
[[nodiscard]] AutoscalerConfig parse_autoscaler_config(std::string_view toml, const Path& file);

}  // namespace troupe::cli
