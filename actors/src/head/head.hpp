#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "head/actor_archive.hpp"
#include "head/actor_directory.hpp"
#include "protocol/environment.hpp"

namespace troupe::detail {

/// The head actor: which nodes are alive, which jobs run, and the directory of actors.
///
/// ARCHIVE-1 (written later): a change that the archive refuses is tried again until it is written, or until
/// a later change to the same name replaces it.
class HeadActor final : public Receiver {
 public:
  /// With an archive, detached actors outlive the cluster. Nodes wait for a silent head for `grace`.
  HeadActor(Transport& transport, Clock& clock, ActorArchive* archive, Duration grace = {});

  /// Starts the actors that an earlier cluster has left in the archive.
  void restore_actors();
  /// Call it after the head has been down. It restarts each node's heartbeat timer.
  void restart_liveness_timers();

  void on_frame(const Frame& frame) override;
  void on_time() override;

  void on(Address from, const JoinNode& message);
  void on(Address from, const Heartbeat& message);
  void on(Address from, const NodeUnreachable& message);
  void on(Address from, const DrainNode& message);
  void on(Address from, StartJob message);
  void on(Address from, const EndJob& message);
  void on(Address from, const JobCleared& message);
  void on(Address from, const AskActorServices& message) { transport_.answer(from, message, {}); }
  void on(Address from, const AskMonitoring& message) { transport_.answer(from, message, true); }
  void on(Address from, const ClusterEnding& message);

  void persist(Snapshot& snapshot);

 private:
  struct NodeRecord {
    std::string endpoint;
    double cpus = 0;
    Time last_heard;
    bool visitor = false;
    bool may_leave = false;  ///< It is a visitor or drained, so its loss is expected.
    std::optional<NodeGone> death;
    std::map<NodeId, Time> unreachable_reports;  ///< The nodes that a visitor could not reach, and when.
  };

  struct Job {
    JobStarted started;
    bool ended = false;
    std::optional<EndJob> end_request;  ///< To answer when no node is left in `uncleared`.
    std::set<NodeId> uncleared;
  };

  /// Of an actor that has ended, only the name counts.
  struct ArchiveChange {
    ArchivedActor actor;
    bool ended = false;
  };

  template <class ItsInbox, class Message>
  void tell_nodes(TypedAddress<ItsInbox> (*actor_at)(NodeId), const Message& message);
  [[nodiscard]] bool is_alive(NodeId node) const;
  void declare_dead(NodeId node, std::string why);
  void admit(const JoinNode& message);
  void count_cpus();
  void restart_timers_if_cut_off();
  void archive(const ActorSpec& spec, const std::vector<SentArgument>& arguments, std::uint64_t memory_limit,
               const ActorExtras& extras);
  void unarchive(const ActorSpec& spec);
  void change_archive(ArchiveChange change);
  void write_to_archive(const ArchiveChange& change);
  void retry_archive();
  void end_job(JobId id);
  void remove_ended_jobs();

  Transport& transport_;
  Clock& clock_;
  Watcher watcher_;
  ActorDirectory actors_;
  ActorArchive* archive_;
  Duration grace_;
  std::vector<ArchiveChange> unwritten_;  ///< At most one for each name.
  Time next_archive_retry_ = never;
  std::map<NodeId, NodeRecord> nodes_;
  std::vector<JoinNode> early_joins_;
  std::map<JobId, Job> jobs_;
  std::optional<JobId> last_job_;  ///< The cluster ends with it.
};

}  // namespace troupe::detail
