#pragma once

#include <list>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "node/message_router.hpp"
#include "node/node.hpp"
#include "simulation/head.hpp"
#include "simulation/scheduler.hpp"
#include "system/posix.hpp"

namespace troupe::detail::simulation {

class Process;
class World;

/// One life of a node's process: the real router and system actors, on simulated wires and mailboxes.
class Node final : public Party, public RouterHost, public Launcher, public NodeHost {
 public:
  /// An endpoint is a node's place in the world's list.
  Node(World& world, NodeInfo info, const std::string& endpoint, const std::string& head_endpoint);
  ~Node() override;

  [[nodiscard]] NodeId id() const { return info.id; }
  Address address_for_driver() { return {id(), Slot{next_driver_ += 2}}; }
  /// Takes side 1 of a wire from one of its processes.
  void accept(Wire& wire);
  void on_exit(const ProcessGone& gone);
  /// Its workers go with it.
  void die();
  /// Hands a frame to the router, as a system actor does.
  void post(const Frame& frame);

  /// These two are for node 1. The latest process of the head may be dead.
  Head& head() { return heads_.back(); }
  void on_head_died();

  [[nodiscard]] Time time() const override;
  void dial(NodeId peer, const std::string& endpoint) override;
  void write(ConnectionId connection, std::string_view bytes) override;
  void set_reading(ConnectionId /*connection*/, bool /*reading*/) override {}  // Links never fill here.
  void hang_up(ConnectionId connection) override;
  void deliver(const Frame& frame) override;
  void on_left(const std::string& why) override;
  void on_joined() override { joined = true; }
  void on_drained() override;

  void add_job(JobId job, const Program& /*program*/, bool /*from_bundle*/) override { jobs.insert(job); }
  void remove_job(JobId job) override { jobs.erase(job); }
  void launch(const Launch& launch) override;
  void kill(Address worker) override;
  void output_taken(Address /*worker*/) override {}
  void log(const std::string& /*line*/) override {}
  std::vector<WorkerSummary> workers() override { return {}; }
  void allow_serving(Time time) override;

  const NodeInfo info;
  std::map<Address, Process*> processes;  ///< The live ones.
  std::vector<Wire*> links;               ///< To other nodes.
  std::set<JobId> jobs;
  Time serve_until;
  Time cut_off_until;  ///< New connections stall too.
  bool joined = false;
  bool draining = false;

 private:
  class ActorEnvironment;
  struct Socket {
    Wire* wire = nullptr;
    std::size_t side = 0;
  };

  ActorEnvironment& environment(Slot slot);
  ConnectionId plug_in(Wire& wire, std::size_t side);
  void link(Wire& wire, std::size_t side, NodeId peer);
  void start_head();

  static constexpr std::size_t arena_bytes = std::size_t{32} << 20U;

  World& world_;
  Fd arena_file_ = shared_memory("troupe-store", arena_bytes);
  Mapping arena_{arena_file_, arena_bytes, Access::ReadWrite};
  MessageRouter router_;
  Lane to_switchboard_;
  Lane from_head_keeper_;  ///< One thread hands over the links to the head's processes, so they keep their
                           ///< order.
  std::map<Slot, std::unique_ptr<ActorEnvironment>> environments_;
  std::map<ConnectionId, Socket> sockets_;
  std::vector<std::string> journal_;
  std::list<Head> heads_;
  std::set<const Wire*> head_links_;
  ConnectionId last_connection_{};
  std::uint32_t next_driver_ = static_cast<std::uint32_t>(Slot::FirstProcess) + 1;
};

}  // namespace troupe::detail::simulation
