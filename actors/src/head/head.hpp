#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "head/actor_directory.hpp"
#include "protocol/environment.hpp"

namespace troupe::detail {

/// The head actor: which nodes are alive, which jobs run, and the directory of actors.
class HeadActor final : public Receiver {
 public:
  HeadActor(Transport& transport, Clock& clock)
      : transport_{transport}, clock_{clock}, watcher_{transport}, actors_{transport, clock, watcher_} {}

  void on_frame(const Frame& frame) override;
  void on_time() override;

  void on(Address from, const JoinNode& message);
  void on(Address from, const Heartbeat& message);
  void on(Address from, const NodeUnreachable& message);
  void on(Address from, StartJob message);
  void on(Address from, const EndJob& message);
  void on(Address from, const JobCleared& message);

 private:
  struct Member {
    std::string endpoint;
    double cpus = 0;
    Time last_heard;
    std::optional<NodeGone> death;
  };

  struct Job {
    JobStarted started;
    bool ended = false;
    std::optional<EndJob> farewell;  ///< To answer when no node is left in `uncleared`.
    std::set<NodeId> uncleared;
  };

  template <class Message>
  void tell_nodes(Slot slot, const Message& message);
  [[nodiscard]] bool is_alive(NodeId node) const;
  void declare_dead(NodeId node, std::string why);
  void count_cpus();
  void end_job(JobId id);
  void tidy_jobs();

  Transport& transport_;
  Clock& clock_;
  Watcher watcher_;
  ActorDirectory actors_;
  std::map<NodeId, Member> members_;
  std::map<JobId, Job> jobs_;
  Time last_awake_ = never;
};

}  // namespace troupe::detail
