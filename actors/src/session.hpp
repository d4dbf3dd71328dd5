#pragma once

#include <troupe/actors/runtime.hpp>

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "embedded/embedded_cluster.hpp"
#include "host_log.hpp"
#include "hosting/driver.hpp"

namespace troupe::detail {

/// The node through which a driver joins a cluster.
struct AttachPoint {
  std::string endpoint;                    ///< Of the node to attach to.
  std::string address;                     ///< Of the cluster, for other programs.
  std::unique_ptr<EmbeddedCluster> nodes;  ///< Those that were started for the purpose.
};

/// The implementation of a Runtime. It owns a driver and the nodes that the program has started, and replaces
/// them if a standalone cluster is lost and comes back. Callable from any thread.
class Session {
 public:
  /// Finds or starts a node to attach to. Nodes write their errors to the descriptor.
  using Connect = std::function<AttachPoint(int error_output)>;
  enum class Rejoin : bool { Never, WhenLost };

  /// `program` is null if workers are threads. `connect` is kept only to rejoin. The driver waits for its own
  /// frozen node for 15 s, or `node_timeout` if that is longer.
  Session(const Registry& code, const StartOptions& options, std::shared_ptr<const WorkerProgram> program,
          const Connect& connect, Rejoin rejoin, Duration node_timeout = {});
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() { shutdown(std::nullopt); }

  /// With `time`, unfinished calls get that long first. Returns whether they finished.
  bool shutdown(std::optional<Duration> time) noexcept;
  /// Whether the caller is a continuation, the log's sink or a worker, which cannot wait for their own
  /// thread.
  [[nodiscard]] bool is_own_thread() const;
  [[nodiscard]] bool is_inherited() const { return detail::is_inherited(*first_core_); }

  [[nodiscard]] const std::shared_ptr<Core>& first_core() const { return first_core_; }
  [[nodiscard]] const std::string& address() const { return address_; }
  [[nodiscard]] bool embedded() const { return embedded_; }
  NodeId add_node(const NodeOptions& options);

 private:
  std::shared_ptr<Driver> attach(const AttachPoint& attach_point);
  [[nodiscard]] std::shared_ptr<Driver> driver() const;
  void stop_nodes(Time deadline);
  void keep_connected();
  void join_again();

  CodeTable code_;
  std::shared_ptr<const WorkerProgram> program_;
  HostLog log_;
  std::optional<Timeline> timeline_;
  DriverOptions driver_options_;
  std::string address_;
  std::shared_ptr<Core> first_core_;
  std::atomic<bool> embedded_ = false;

  std::mutex shutdown_mutex_;
  std::mutex nodes_mutex_;
  std::unique_ptr<EmbeddedCluster> nodes_;

  mutable std::mutex mutex_;  ///< Guards the next four. No other lock is taken under it.
  std::condition_variable changed_;
  bool lost_ = false;
  bool stopping_ = false;
  std::shared_ptr<Driver> driver_;

  Connect reconnect_;
  std::thread rejoin_thread_;
};

}  // namespace troupe::detail
