// The providers that run programs: Slurm's own, or a command of the user's.

#include <troupe/runtime/error.hpp>

#include "cluster/autoscaler/provider.hpp"
#include "cluster/processes.hpp"
#include "cluster/service_channel.hpp"
#include "cluster/text.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <cmath>

namespace troupe::cli {
namespace {

constexpr std::chrono::seconds provider_timeout{60};

using Words = std::vector<std::string>;

Words joined(Words first, const Words& rest) {
  first.insert(first.end(), rest.begin(), rest.end());
  return first;
}

/// The token travels in the environment, where other users cannot see it.
Environment environment_with(const ClusterAccess& cluster) {
  Environment environment = own_environment();
  environment.erase(service_channel_variable);
  environment["TROUPE_TOKEN"] = cluster.token;
  return environment;
}

class CommandProvider final : public Provider {
 public:
  CommandProvider(Words command, const ClusterAccess& cluster)
      : command_{std::move(command)}, environment_{environment_with(cluster)} {}

  std::vector<ListedMachine> list() override { return machines_in(run({"list"})); }
  void start(const std::string& id, const NodeType& type, const Words& options) override {
    run(joined({"start", id, type.name}, options));
  }
  void remove(const std::string& id) override { run({"stop", id}); }

 private:
  std::string run(const Words& arguments) {
    return output_of({.arguments = joined(command_, arguments), .environment = environment_},
                     provider_timeout);
  }

  Words command_;
  Environment environment_;
};

/// A machine is a batch job on one of Slurm's nodes, and has the machine's id as its name.
class SlurmProvider final : public Provider {
 public:
  SlurmProvider(Path folder, const ClusterAccess& cluster)
      : folder_{std::move(folder)}, environment_{environment_with(cluster)} {
    // A head that runs in an allocation must not pass that one's sizes on, or its GPUs or its folder.
    // Filters for squeue and scancel would hide the machines.
    std::erase_if(environment_, [](const auto& variable) {
      const std::string& name = variable.first;
      return (name.starts_with("SLURM_") && name != "SLURM_CONF") || name == "CUDA_VISIBLE_DEVICES" ||
             name == "TMPDIR" || name.starts_with("SQUEUE_") || name.starts_with("SCANCEL_");
    });
  }

  std::vector<ListedMachine> list() override {
    return machines_in(run({"squeue", "--me", "--all", "--noheader", "--format=%j %T %R"}));
  }

  void start(const std::string& id, const NodeType& type, const Words& options) override {
    const Path command =
        std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "bin/troupe";
    // The shell outlasts a SIGTERM, so that it still removes the node's folder.
    const std::string script = "TROUPE_HOME=$(mktemp -d) || exit; export TROUPE_HOME; trap : TERM; " +
                               shell_words(joined({command, "start"}, options)) +
                               "; status=$?; rm -rf \"$TROUPE_HOME\"; exit $status";
    Words sbatch{"sbatch",
                 "--job-name=" + id,
                 "--nodes=1",
                 "--ntasks=1",
                 fmt::format("--cpus-per-task={}", std::max(std::ceil(type.capacity.cpus), 1.0)),
                 "--export=ALL",
                 "--no-requeue",
                 "--chdir=" + folder_.string(),
                 "--output=%x.log"};
    if (type.capacity.gpus > 0) sbatch.push_back(fmt::format("--gres=gpu:{}", type.capacity.gpus));
    if (type.capacity.memory > 0)
      sbatch.push_back(fmt::format("--mem={}M", ((type.capacity.memory - 1) >> 20U) + 1));
    run(joined(joined(sbatch, type.sbatch_options),
               {"--wrap", script}));  // Of two equal options, the later counts.
  }

  void remove(const std::string& id) override { run({"scancel", "--me", "--name=" + id}); }

 private:
  std::string run(const Words& command) {
    return output_of({.arguments = command, .environment = environment_}, provider_timeout);
  }

  Path folder_;
  Environment environment_;
};

}  // namespace

std::unique_ptr<Provider> command_provider(const AutoscalerConfig& config, ClusterAccess cluster) {
  const std::string& program = config.command.front();
  if (program.starts_with('/') && access(program.c_str(), X_OK) != 0) throw_errno("cannot run " + program);
  return std::make_unique<CommandProvider>(config.command, cluster);
}

std::unique_ptr<Provider> slurm_provider(const AutoscalerConfig& config, ClusterAccess cluster) {
  return std::make_unique<SlurmProvider>(config.folder, cluster);
}

}  // namespace troupe::cli
