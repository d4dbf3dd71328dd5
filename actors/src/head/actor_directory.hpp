#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "head/actor_archive.hpp"
#include "head/restart_backoff.hpp"
#include "listings.hpp"
#include "monitoring/requests.hpp"
#include "protocol/environment.hpp"

namespace troupe::detail {

class Snapshot;

/// A job's supervisor has a name only so that a restarted head can find it. It is never started again.
[[nodiscard]] inline bool is_job_supervisor(const ActorSpec& spec) {
  return spec.name_space == job_name_space;
}

/// The head's record of actors: their names, their workers, their restarts, and who follows them.
class ActorDirectory {
 public:
  /// Hears when a detached actor's constructor has succeeded, and when the actor ends.
  struct Listener {
    std::function<void(const ActorSpec&, const std::vector<SentArgument>&, std::uint64_t memory_limit,
                       const ActorExtras&)>
        on_detached;
    std::function<void(const ActorSpec&)> on_detached_end;
  };

  /// With no `grace`, every actor pauses when its node cannot hear the head.
  ActorDirectory(Transport& transport, Clock& clock, Watcher& watcher, Listener listener, Duration grace)
      : transport_{transport},
        clock_{clock},
        watcher_{watcher},
        listener_{std::move(listener)},
        grace_{grace} {}

  /// Starts a detached actor from an earlier run of the cluster.
  void restore(ArchivedActor actor, Time safe_from);
  /// Moves the actors that can move off that node. Its shared workers get no more, and end once they are
  /// empty.
  void close_node(NodeId node);
  /// For the cluster's end: stops the actors that have something to do then. They stay in the archive.
  void stop_all();
  [[nodiscard]] bool is_stopping_all() const;

  /// From now on actors that are not detached have logs too.
  void keep_all_logs() { keeps_all_logs_ = true; }

  void add_job(JobId job, Duration warn_after, Origin origin) {
    jobs_[job].warn_after = warn_after;
    jobs_[job].origin = std::move(origin);
  }
  /// Ends the job's actors, except for detached ones.
  void end_job(JobId job);
  /// Whether an ended job still has actors. Once it has none, it is forgotten.
  bool keeps(JobId job);
  /// Shared workers per job; they are started as needed.
  void set_shared_workers(std::size_t most) { max_shared_ = most; }

  /// Actors of that process are not started again before `safe_from`.
  void on_death(const ProcessGone& gone, Time safe_from);
  void on_time();
  /// Call it after the head has been down. It restarts the timers for declarations that may only be delayed.
  void restart_liveness_timers();

  void on(Address from, DescribeActor message);
  void on(Address from, DeclareActor message);
  void on(Address from, UpgradeActor message);
  void on(Address from, const ListActorDetails& message);
  void on(Address from, const ListActorRecords& message);
  void on(Address from, const RestartActor& message);
  void on(Address from, const ActorSetUp& message);
  void on(Address from, const ActorStopped& message);
  void on(Address from, const StopRefused& message);
  void on(Address from, const FindActor& message);
  void on(Address from, const ListActors& message);
  void on(Address from, LaunchActor message);
  void on(Address from, const KillActor& message);
  void on(Address from, const ReleaseActor& message);
  void on(Address from, const FollowActor& message);
  void on(Address from, const ActorHosted& message);
  void on(Address from, const ActorProgress& message);
  void on(Address from, const LeaseGranted& message);
  void on(Address from, const LeaseRefused& message);
  void on(Address from, const StillWaiting& message);
  void on(Address from, const LimitActorMemory& message);
  void on(Address from, const WorkerOutOfMemory& message);

  void persist(Snapshot& snapshot);

 private:
  using Name = std::pair<std::string, std::string>;

  /// What is known of an actor's present incarnation.
  struct IncarnationState {
    bool can_stop = false;  ///< Its worker knows StopActor.
    bool has_work_at_stop = false;
    bool is_stopping = false;
    bool is_restart_asked = false;
    bool was_stopped_twice = false;  ///< It has been sent a second StopActor.
  };

  struct Record {
    ActorSpec spec;
    Address creator;
    std::optional<std::vector<SentArgument>> arguments;
    ActorState state;
    RequestId host{};
    std::uint64_t memory_limit = 0;  ///< 0 for none.
    bool was_constructed = false;    ///< In any of its incarnations.
    RestartBackoff backoff;
    ActorExtras extras;
    IncarnationState current;
    std::uint32_t free_restarts = 0;  ///< Moves and upgrades, which spend none of `spec.restarts`.
    RequestId next_host{};            ///< While it moves. It is among that host's actors already.
    JobId warned_of_build;
    Address last_worker;
  };

  /// An upgrade in progress. It holds the new build at first. While the new build is being tried, the record
  /// has that one, and this holds the old build for a rollback.
  struct Upgrade {
    Address asker;
    Ticket ticket{};
    ActorSpec spec;
    ActorExtras extras;
    std::vector<SentArgument> arguments;
    std::uint64_t memory_limit = 0;
    bool is_tried = false;
  };

  enum class Ending : bool { Asked, Unasked };

  /// A worker for one actor, or for a job's shared actors.
  struct Host {
    JobId job;
    bool shared = false;
    bool detached = false;
    bool pauses = true;  ///< While its node cannot hear the head.
    bool warned = false;
    bool closed = false;
    bool out_of_memory = false;
    int failed_starts = 0;
    RequestLease request;
    LeaseId lease{};
    Address worker;
    std::unordered_set<ObjectId> actors;
  };

  struct Job {
    Duration warn_after{};
    std::size_t detached_actors = 0;
    std::vector<RequestId> shared_hosts;
    Origin origin;
  };

  Record* find(ObjectId actor);
  /// Null unless that is the actor's present incarnation.
  Record* find(Incarnation incarnation);
  void warn_of_other_build(Record& record, JobId job, const DescribeActor& description);
  void publish(const Record& record);
  void end(ObjectId actor, Failure cause, WorkerDisposition disposition, Ending ending = Ending::Asked);
  /// Like `end`, for an end that nobody asked for.
  void lose(const Record& record, Failure cause, WorkerDisposition disposition);
  void log(const ActorSpec& spec, ObjectId actor, const std::string& event);
  void log_by_id(const ActorSpec& spec, ObjectId actor, const std::string& event);

  // In actor_hosts.cpp.
  void place(Record& record);
  [[nodiscard]] bool must_pause(const ActorSpec& spec) const;
  RequestId host_for(const ActorSpec& spec);
  void construct(const Record& record, Address worker);
  void leave_host(Record& record, WorkerDisposition disposition);
  void vacate(RequestId id, ObjectId actor, WorkerDisposition disposition);
  /// Removes a host that has failed, and returns the actors that were to run in it.
  std::vector<ObjectId> abandon_host(RequestId id);
  void remove_host(RequestId id, WorkerDisposition disposition);

  // In actor_restarts.cpp.
  static bool keeps_arguments(const Record& record) {
    return record.spec.restarts > 0 || record.spec.detached || record.extras.durable;
  }
  static std::string after_restarts(const Record& record);
  void on_crash(ObjectId actor, const std::string& report, bool out_of_memory, Time safe_from);
  void on_failed_start(Record& record, const Failure& cause, WorkerDisposition disposition);
  static std::uint32_t spent_restarts(const Record& record) {
    return record.state.incarnation.number - record.free_restarts;
  }
  [[nodiscard]] static bool has_restarts_left(const Record& record);
  Duration restart(Record& record, const std::string& cause, Time safe_from);
  void begin_next_incarnation(Record& record, const std::string& cause, Time due);
  void on_restart_refused(Record& record, const Failure& why);
  void force_stop(Incarnation incarnation);

  // In actor_moves.cpp.
  void stop(Record& record, bool cancels_calls = false);
  void tell_of_clean_stop(Address follower, ObjectId actor);
  void move_if_draining(Record& record);
  void postpone_move(Record& record);
  [[nodiscard]] bool is_name_of_group(const ActorSpec& spec) const;
  [[nodiscard]] std::optional<Failure> obstacle_to_upgrade(const Record& record,
                                                           const UpgradeActor& request) const;
  static Failure cannot_stop();
  static void swap_builds(Record& record, Upgrade& upgrade);
  /// For an incarnation that has just begun to serve.
  void continue_upgrade(Record& record);
  /// For an incarnation that has failed: starts the other build. False if no upgrade is under way.
  bool recover_in_upgrade(Record& record, const Failure& cause, WorkerDisposition disposition,
                          Time safe_from);
  void end_upgrade(const Record& record, const std::optional<Failure>& failure);

  // In actor_listing.cpp.
  [[nodiscard]] ActorRecord listing_of(const Record& record) const;
  [[nodiscard]] std::vector<ActorRecord> live_actors() const;
  void list_as_dead(const Record& record);

  Transport& transport_;
  Clock& clock_;
  Watcher& watcher_;
  Listener listener_;
  Duration grace_;
  bool keeps_all_logs_ = false;
  std::unordered_map<ObjectId, Record> records_;
  std::map<Name, ObjectId> names_;
  std::map<JobId, Job> jobs_;
  std::unordered_map<RequestId, Host> hosts_;
  std::unordered_map<Address, RequestId> host_at_;
  std::unordered_map<ObjectId, std::vector<Address>> followers_;
  std::unordered_map<Address, std::unordered_set<ObjectId>> following_;
  std::unordered_map<ObjectId, Failure> recent_deaths_;
  std::deque<ObjectId> death_order_;
  std::multimap<Time, ObjectId> restarts_due_;
  std::multimap<Time, ObjectId> unknown_due_;  ///< Followed, but not declared yet.
  std::multimap<Time, ObjectId> moves_due_;
  std::multimap<Time, Incarnation> forced_stops_due_;
  std::map<Address, DescribeActor> descriptions_;  ///< For each sender's next DeclareActor.
  std::map<ObjectId, Upgrade> upgrades_;
  std::map<ObjectId, ActorStopped> clean_stops_;  ///< Each actor's latest.
  std::set<NodeId> closed_nodes_;
  std::deque<ActorRecord> dead_actors_;
  bool is_ending_ = false;
  std::size_t max_shared_ = 1;
  std::uint64_t last_named_ = 0;
  RequestId last_request_{};
};

}  // namespace troupe::detail
