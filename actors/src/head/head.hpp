#pragma once

#include <functional>
#include <map>
#include <memory>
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
  /// With an archive, detached actors outlive the head too.
  HeadActor(Transport& transport, Clock& clock, std::unique_ptr<ActorArchive> archive,
            std::function<void(NodeId)> on_node_lost = {});

  void on_frame(const Frame& frame) override;
  void on_time() override;

  void on(Address from, const JoinNode& message);
  void on(Address from, const Heartbeat& message);
  void on(Address from, const NodeUnreachable& message);
  void on(Address from, const DrainNode& message);
  void on(Address from, StartJob message);
  void on(Address from, const EndJob& message);
  void on(Address from, const JobCleared& message);

 private:
  struct Member {
    std::string endpoint;
    double cpus = 0;
    Time last_heard;
    bool visitor = false;
    bool may_leave = false;  ///< Its end is no news: it is a visitor, or has been drained.
    std::optional<NodeGone> death;
    std::map<NodeId, Time> complaints;  ///< The nodes that a visitor could not reach, and when.
  };

  struct Job {
    JobStarted started;
    bool ended = false;
    std::optional<EndJob> farewell;  ///< To answer when no node is left in `uncleared`.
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
  void count_cpus();
  void restore_actors();
  void archive(const ActorSpec& spec, const std::vector<SentArgument>& arguments, std::uint64_t memory_limit);
  void unarchive(const ActorSpec& spec);
  void change_archive(ArchiveChange change);
  void write_to_archive(const ArchiveChange& change);
  void retry_archive();
  void end_job(JobId id);
  void tidy_jobs();

  Transport& transport_;
  Clock& clock_;
  Watcher watcher_;
  ActorDirectory actors_;
  std::unique_ptr<ActorArchive> archive_;
  std::vector<ArchiveChange> unwritten_;  ///< At most one for each name.
  Time next_archive_retry_ = never;
  std::function<void(NodeId)> on_node_lost_;
  std::map<NodeId, Member> members_;
  std::map<JobId, Job> jobs_;
  Time last_awake_ = never;
};

}  // namespace troupe::detail
