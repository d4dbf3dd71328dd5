#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "listings.hpp"
#include "node/head_liveness.hpp"
#include "node/launcher.hpp"
#include "node/process_registry.hpp"
#include "protocol/environment.hpp"

namespace troupe::detail {

/// What a node tells the process that hosts it.
class NodeHost {
 public:
  virtual ~NodeHost() = default;
  virtual void on_joined() = 0;
  /// After this the node should end.
  virtual void on_drained() = 0;
  /// The folder of sockets is about to be used. Replaces it if a cleaner has removed it, or throws.
  virtual void restore_socket_folder() {}
};

/// The node actor. It gives each lease a worker, keeps a few idle workers, and passes their output to their
/// drivers.
class NodeActor final : public Receiver {
 public:
  /// `welcome` holds what every process of this node is told.
  NodeActor(Transport& transport, Clock& clock, Launcher& launcher, NodeHost& node_host, const JoinNode& self,
            Welcome welcome);

  void on_frame(const Frame& frame) override;
  void on_time() override;

  void on(Address from, const NodeJoined& message);
  void on(Address from, const DrainNode& message);
  void on(Address from, const Reply& message);
  void on(Address from, const ListTasks& message);
  void on(Address from, const BundleReady& message);
  void on(Address from, const JobStarted& message);
  void on(Address from, const JobEnded& message);
  void on(Address from, AssignWorker message);
  void on(Address from, const GpuGranted& message);
  void on(Address from, const EndLease& message);
  void on(Address from, const ProcessConnected& message);
  void on(Address from, const ProcessDisconnected& message);
  void on(Address from, const WorkerReady& message);
  void on(Address from, const Lingering& message);
  void on(Address from, WorkerExited message);
  void on(Address from, const Log& message);
  void on(Address from, const LogPrinted& message);
  void on(Address from, const LimitWorkerMemory& message);
  void on(Address from, const ClusterLog& message);
  void on(Address from, const NameWorkerLog& message);
  void on(Address from, const FindGpu& message);
  void on(Address from, const WorkerOutOfMemory& message);

 private:
  struct Assignment {
    AssignWorker asked;
    std::vector<std::string> gpus;  ///< Granted so far.
    Address worker;
    bool returned = false;  ///< It ends when its worker has gone.
  };

  struct Worker {
    JobId job;
    LeaseId lease{};
    std::vector<std::string> gpus;
    bool reusable = false;
    bool detached = false;
    bool connected = false;
    bool ready = false;
    bool dismissed = false;  ///< Its job has ended.
    int unprinted = 0;
    Time warn_at = never;
    Time kill_at = never;
    std::optional<ProcessGone> exit;
    std::optional<WorkerOutOfMemory> out_of_memory;
    std::optional<ActorName> log;
  };

  struct Job {
    JobSettings settings;
    bool from_bundle = false;
    std::string bundle_folder;
    std::vector<LeaseId> awaiting_bundle;
    bool ended = false;
    bool clearing = false;
    bool forget = false;
    bool warned_of_memory_limit = false;
  };

  [[nodiscard]] NodeId own_id() const { return transport_.self().node; }
  Worker* find(Address worker);
  void find_worker_for(Assignment& assignment);
  void end_assignment(LeaseId lease, std::optional<Failure> failure = std::nullopt);
  void retire(Address address, Worker& worker);
  void remove_if_gone(Address address);
  void clear_if_done(JobId id);

  Transport& transport_;
  Clock& clock_;
  Launcher& launcher_;
  NodeHost& host_;
  Welcome welcome_;
  std::vector<std::string> gpus_;
  std::size_t max_idle_;
  std::map<JobId, Job> jobs_;
  std::map<LeaseId, Assignment> assignments_;
  std::map<Address, Worker> workers_;
  std::vector<Address> idle_;
  ProcessRegistry processes_;
  HeadLiveness head_;
  std::uint32_t next_slot_ = static_cast<std::uint32_t>(Slot::FirstProcess);
  bool draining_ = false;
};

}  // namespace troupe::detail
