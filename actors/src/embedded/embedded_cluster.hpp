#pragma once

#include <troupe/actors/runtime.hpp>

#include <filesystem>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "node/node_main.hpp"
#include "spawn.hpp"
#include "system/posix.hpp"

namespace troupe::detail {

/// A folder that only this user can enter. It is removed with its contents.
class PrivateFolder {
 public:
  explicit PrivateFolder(const std::filesystem::path& parent);
  PrivateFolder(const PrivateFolder&) = delete;
  PrivateFolder& operator=(const PrivateFolder&) = delete;
  ~PrivateFolder();

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  std::string path_;
};

/// Nodes that are children of this process: its own program, started again. They end when this object
/// is destroyed or the process dies, however it dies.
class EmbeddedCluster {
 public:
  /// Checks the options and starts the nodes, without waiting for them.
  EmbeddedCluster(std::vector<std::string> arguments, const StartOptions& options);
  EmbeddedCluster(const EmbeddedCluster&) = delete;
  EmbeddedCluster& operator=(const EmbeddedCluster&) = delete;
  ~EmbeddedCluster();

  NodeId add_node(const NodeOptions& options) { return start_node(options, std::nullopt); }

  /// The socket of the head's node.
  [[nodiscard]] std::string endpoint() const { return endpoint_of(NodeId{1}); }
  [[nodiscard]] std::size_t size() const { return nodes_.size(); }
  /// Throws if that node's process has ended, or ends within `grace`.
  void check_running(NodeId node, std::chrono::milliseconds grace = {});

 private:
  struct Node {
    Node(const Spawn& spawn, Fd lifeline) : child{spawn}, lifeline{std::move(lifeline)} {}
    Child child;
    Fd lifeline;
  };

  [[nodiscard]] std::string endpoint_of(NodeId node) const;
  [[nodiscard]] NodeSettings settings_for(const NodeOptions& options);
  NodeId start_node(const NodeOptions& options, const std::optional<GpuDeal>& deal);

  std::vector<std::string> arguments_;
  bool locality_;
  bool tcp_;
  std::size_t planned_nodes_;
  std::string secret_;
  std::string head_endpoint_;
  std::vector<std::string> listed_gpus_;
  PrivateFolder folder_;
  std::list<PrivateFolder> spill_folders_;
  std::list<Node> nodes_;
};

}  // namespace troupe::detail
