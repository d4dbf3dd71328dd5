#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "head/placement_policy.hpp"

namespace troupe::detail {

class Snapshot;

/// Orders the placement actor's events: a later one has a larger number.
using Sequence = std::uint64_t;

struct LeaseHolder {
  Address address;
  PoolId pool{};
  RequestId request{};
  bool recalled = false;
};

struct Lease {
  RequestLease asked;  ///< By its first holder.
  NodeId node{};
  std::size_t site = 0;  ///< Among the nodes, or among its group's bundles.
  std::vector<GpuShare> gpus;
  Address worker;                    ///< Empty until the node has one ready.
  std::vector<LeaseHolder> holders;  ///< More than one after lending; none while its worker ends.
  bool takes_work = false;           ///< While it is blocked.
  Address first_holder;
  Sequence granted = 0;
  Time wanted_since = never;  ///< When it was first recalled.
  Time resumed{};             ///< When it last stopped being blocked.
  Demand last_child;          ///< Of the last lease that its worker gave back.
  Time next_child_by{};       ///< Until then, its worker is expected to ask for the same again.

  /// A blocked lease gives up its CPUs, so the wait for them starts again when it resumes.
  [[nodiscard]] Time cpus_wanted_since() const { return std::max(wanted_since, resumed); }
  [[nodiscard]] bool for_tasks() const { return asked.pool != PoolId{}; }
  [[nodiscard]] const LeaseHolder* holder(Address address) const;
};

struct Group {
  ReserveGroup request;
  std::vector<Site> bundles;                ///< One that has no node yet, or has lost it, is not alive.
  std::vector<std::optional<RunOn>> homes;  ///< Each bundle's place among the nodes.
  bool released = false;

  [[nodiscard]] bool complete() const;
  /// What the bundles that have no node need, and the nodes of the others.
  [[nodiscard]] std::vector<Amounts> missing_bundles() const;
  [[nodiscard]] std::vector<NodeId> kept_nodes() const;
  /// A plan for the bundles that have no node.
  [[nodiscard]] std::optional<std::vector<RunOn>> plan(std::vector<Site> nodes) const;
};

/// Records the resources of each node, and the leases and placement groups that hold them.
///
/// LEASE-1 (conserved): at every site, what is available plus what is leased or reserved is the capacity.
/// Available CPUs go below zero only while those of a blocked lease are used twice.
/// LEASE-2 (released once): ending a lease that has ended changes nothing.
/// GROUP-1 (all or nothing): a group gains nodes for all its missing bundles in one step.
class Ledger {
 public:
  void add_node(const NodeInfo& info);
  /// Ends the node's leases, and leaves its bundles without a node.
  void remove_node(NodeId node);
  [[nodiscard]] std::vector<NodeInfo> node_infos() const;
  /// Places nothing more on it.
  void close_node(NodeId node);
  [[nodiscard]] std::vector<std::string> gpus_of(const Lease& lease) const;

  /// The nodes, or the bundles of a group that exists.
  [[nodiscard]] const std::vector<Site>& sites(const std::optional<ObjectId>& group) const;
  /// The nodes as they would be with nothing on them but `group`.
  [[nodiscard]] std::vector<Site> emptied_nodes(const Group& group) const;

  LeaseId grant(Lease lease, const RunOn& where);
  void end(LeaseId id);
  [[nodiscard]] Lease* find(LeaseId id);
  [[nodiscard]] std::map<LeaseId, Lease>& leases() { return leases_; }
  [[nodiscard]] const std::map<LeaseId, Lease>& leases() const { return leases_; }

  /// A lease is blocked while all of its worker's tasks wait.
  void set_blocked(LeaseId id, bool blocked);
  [[nodiscard]] const std::set<LeaseId>& blocked() const { return blocked_; }

  void add_group(ReserveGroup request);
  void reserve(Group& group, const std::vector<RunOn>& plan);
  /// Moves a group's bundles off closed nodes if others have room now, and returns whether it did. The leases
  /// in them stay where they are, as ordinary ones.
  bool evacuate(Group& group);
  /// Its resources come back when its last lease has ended.
  void release_group(ObjectId id);
  /// Null also once it is released.
  [[nodiscard]] Group* find_group(ObjectId id);
  [[nodiscard]] const std::map<ObjectId, Group>& groups() const { return groups_; }

  void persist(Snapshot& snapshot);

 private:
  Site& site_of(const Lease& lease);
  void remove_if_unused(ObjectId id);

  std::vector<NodeInfo> infos_;
  std::vector<Site> nodes_;
  std::map<LeaseId, Lease> leases_;
  std::set<LeaseId> blocked_;
  std::map<ObjectId, Group> groups_;
  LeaseId last_lease_{};
};

}  // namespace troupe::detail
