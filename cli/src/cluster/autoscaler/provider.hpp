#pragma once

#include "cluster/autoscaler/config.hpp"

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::cli {

struct ListedMachine {
  std::string id;
  bool has_ended = false;
  std::string detail;  ///< Such as why it is not running yet.
};

/// Reads what a provider's command lists. Each line has an id, and may go on with a detail.
[[nodiscard]] std::vector<ListedMachine> machines_in(std::string_view output);

/// What a provider must know of the cluster that its machines join.
struct ClusterAccess {
  std::string name;  ///< Every machine's id begins with it.
  std::string token;
};

/// Where machines come from. Only `remove` is called from several threads at once. Its calls block, and throw
/// an Error that says what the other side answered.
class Provider {
 public:
  virtual ~Provider() = default;

  /// From the return of `start` until it is gone. It may list machines that are not this cluster's.
  virtual std::vector<ListedMachine> list() = 0;
  /// The machine is to run `troupe start` with these options and the token, and to end when that does.
  virtual void start(const std::string& id, const NodeType& type,
                     const std::vector<std::string>& options) = 0;
  /// A machine that has gone already is no error.
  virtual void remove(const std::string& id) = 0;
};

/// Each throws InvalidArgument if it lacks a file or a variable that it needs.
[[nodiscard]] std::unique_ptr<Provider> slurm_provider(const AutoscalerConfig& config, ClusterAccess cluster);
[[nodiscard]] std::unique_ptr<Provider> kubernetes_provider(const AutoscalerConfig& config,
                                                            ClusterAccess cluster);
[[nodiscard]] std::unique_ptr<Provider> command_provider(const AutoscalerConfig& config,
                                                         ClusterAccess cluster);

}  // namespace troupe::cli
