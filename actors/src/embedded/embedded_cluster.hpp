#pragma once

#include <troupe/actors/runtime.hpp>

#include <unistd.h>

#include <filesystem>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "bundle/worker_program.hpp"
#include "node/node_main.hpp"
#include "private_folder.hpp"
#include "spawn.hpp"
#include "system/posix.hpp"

namespace troupe::detail {

class ThreadNode;

/// What a new node needs in order to take its place in a cluster.
struct NodeBootstrap {
  NodeId id{};
  ClusterConfig cluster;
  Fd listener;           ///< For other nodes.
  std::string endpoint;  ///< How they reach it.
  std::string state_folder;
};

/// Returns `grace`, or throws InvalidArgument.
Duration checked_head_grace(Duration grace);

/// Nodes that are children of this process, started from its workers' program. They end when this object
/// is destroyed or the process dies, however it dies. Starting one does not wait for it.
class EmbeddedCluster {
 public:
  /// With no node yet: for one node of a standalone cluster.
  explicit EmbeddedCluster(std::shared_ptr<const WorkerProgram> program, int error_output = STDERR_FILENO);
  /// A whole cluster of this process's own.
  EmbeddedCluster(std::shared_ptr<const WorkerProgram> program, int error_output,
                  const StartOptions& options);
  /// A whole cluster in threads of this process.
  EmbeddedCluster(const CodeTable& code, int error_output, const StartOptions& options);
  EmbeddedCluster(const EmbeddedCluster&) = delete;
  EmbeddedCluster& operator=(const EmbeddedCluster&) = delete;
  ~EmbeddedCluster();

  /// Tells the nodes to end, and kills those that have not by `deadline`, or within 5 s.
  void stop(Time deadline = never);

  /// Without `assignment`, the node has only the GPUs that `options` lists.
  void start_node(const NodeOptions& options, NodeBootstrap bootstrap,
                  const std::optional<GpuAssignment>& assignment);
  /// Throws Unsupported unless this is a whole cluster.
  NodeId add_node(const NodeOptions& options, const std::optional<GpuAssignment>& assignment = std::nullopt);

  /// The socket by which programs attach to the first node. The path leads through that node's descriptor, so
  /// no cleaner can remove it and no other user can take it.
  [[nodiscard]] std::string endpoint() const;
  [[nodiscard]] std::size_t size() const { return nodes_.size(); }
  [[nodiscard]] bool has_head() const { return has_head_; }
  [[nodiscard]] Child& process(std::size_t index);
  /// Throws if the node ends first, or takes too long.
  void await_joining(std::size_t index);
  /// For a node that has joined and ended. To be asked once.
  bool was_drained(std::size_t index);

  /// Kept until the nodes have ended.
  Fd state_lock;

 private:
  struct Node {
    Node(const Spawn& spawn, Fd lifeline) : child{spawn}, lifeline{std::move(lifeline)} {}
    Child child;
    Fd lifeline;
  };

  Node& nth_node(std::size_t index);
  [[nodiscard]] NodeSettings settings_for(const NodeOptions& options);
  PrivateFolder& make_spill_folder(const NodeOptions& options);

  std::shared_ptr<const WorkerProgram> program_;
  int error_output_;
  std::size_t planned_nodes_ = 1;
  std::optional<ClusterConfig> own_cluster_;
  bool tcp_ = false;
  std::string durable_folder_;
  bool has_head_ = false;
  std::vector<std::string> listed_gpus_;
  PrivateFolder folder_;
  std::list<PrivateFolder> scratch_folders_;
  std::vector<Fd> peer_sockets_;  ///< Nodes reach each other through these.
  std::list<Node> nodes_;
  std::unique_ptr<ThreadNode> thread_node_;
};

}  // namespace troupe::detail
