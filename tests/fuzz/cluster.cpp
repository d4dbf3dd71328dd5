// Instrument: cli/src/cluster/{autoscaler/config,autoscaler/provider,job_variables,slurm_allocation,text}.cpp

#include <troupe/runtime/error.hpp>

#include "cluster/autoscaler/config.hpp"
#include "cluster/autoscaler/provider.hpp"
#include "cluster/job_variables.hpp"
#include "cluster/slurm_allocation.hpp"
#include "targets.hpp"

namespace troupe::fuzz {
namespace {

void read_autoscaler_toml(std::string_view text) {
  const cli::AutoscalerConfig read = cli::parse_autoscaler_config(text, "autoscale.toml");
  insist(!read.types.empty() && read.start_timeout.count() > 0, "an autoscaler has node types and a timeout");
  for (const cli::NodeType& type : read.types)
    insist(type.min <= type.max, "a node type's bounds are in order");
}

/// Each line is NAME=VALUE.
void read_job_variables(std::string_view lines) {
  cli::Environment given;
  while (!lines.empty()) {
    std::string_view line = take_piece(lines, '\n');
    const std::string name{take_piece(line, '=')};
    given[name] = line;
  }
  const cli::Environment values = cli::expand_variables(given, {{"PATH", "/bin"}}).values;
  insist(values.size() == given.size(), "expanding neither adds nor drops a variable");
  for (const auto& [name, value] : given) {
    const bool has_reference = value.find("${") != std::string::npos;
    insist(has_reference || values.at(name) == value, "a value without references stays as it is");
  }
}

}  // namespace

/// A text, a zero byte, and its kind: "autoscaler", "variables", "machines" for a provider's list, or "slurm"
/// for `scontrol show job`.
void cluster(std::string_view input) {
  const std::string_view text = take_piece(input);
  if (input == "variables") {
    read_job_variables(text);
  } else if (input == "machines") {
    for (const cli::ListedMachine& machine : cli::machines_in(text))
      insist(machine.id.find_first_of(" \t\n") == std::string::npos, "a machine's id is one word");
  } else if (input == "slurm") {
    for (const auto& [hosts, gpus] : cli::gpus_by_host_list(text))
      insist(text.find("Nodes=" + hosts) != std::string_view::npos, "hosts are those that Slurm lists");
  } else {
    read_autoscaler_toml(text);
  }
}

}  // namespace troupe::fuzz
