#pragma once

#include <troupe/train/engine_pool.hpp>

#include "pool/engine_actor.hpp"
#include "pool/router.hpp"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <set>
#include <thread>

namespace troupe::train {

struct PoolPlan {
  EnginePlan engine;
  RequestRules rules;
  std::vector<ActorOptions> places;  ///< Of each replica.
  EnginePoolOptions options;         ///< But for its `engine` and `replicas`.
};

/// Where a RequestStream's results arrive. The replica set's mutex guards it.
struct detail::RequestChannel {
  std::map<RequestId, Completion> unread;  ///< By the stream's id.
  std::set<RequestId> unfinished;          ///< The pool's ids.
  std::condition_variable progressed;
};

/// The inside of an EnginePool: the queue, and a thread for each replica that keeps its actor alive and busy.
/// Callable from any thread.
class detail::ReplicaSet {
 public:
  ReplicaSet(Context context, PoolPlan plan);
  ReplicaSet(const ReplicaSet&) = delete;
  ReplicaSet& operator=(const ReplicaSet&) = delete;
  ~ReplicaSet();

  /// These four implement the methods of the same names of RequestStream and EnginePool.
  void submit(const std::shared_ptr<RequestChannel>& channel, RequestId first_id,
              std::vector<GenerationRequest> requests);
  [[nodiscard]] std::vector<RequestProgress> next(RequestChannel& channel, std::chrono::milliseconds timeout);
  void cancel(RequestChannel& channel);
  [[nodiscard]] PoolStatus status() const;

  /// Later requests run on these. No request is unfinished.
  void set_weights(PublishedWeights weights);
  /// Lets go of their blocks, before the next ones are made.
  void drop_weights() { set_weights({}); }

 private:
  struct PendingRequest {
    GenerationRequest request;  ///< Its `resumed` has the tokens so far.
    PrefixHashes prefixes;
    std::shared_ptr<RequestChannel> channel;
    RequestId stream_id = 0;
    std::size_t replica_failures = 0;  ///< Since its last token.
  };
  struct Replica {
    ReplicaStatus status;
    EngineStats earlier;  ///< The totals of its earlier actors.
    Actor<EngineActor> actor;
    std::set<RequestId> requests;
    RequestChanges changes;
    RecentPrefixes prefixes;
    std::uint64_t weights_version = 0;
    bool is_updating_weights = false;  ///< For its own thread alone.
    std::size_t failed_loads = 0;      ///< In a row.
    std::condition_variable wakeup;
    std::thread thread;
  };
  using Lock = std::unique_lock<std::mutex>;

  void supervise_replica(std::size_t index);
  void load(std::size_t index);
  void serve(Replica& replica);
  void notify(const std::string& sentence, bool is_warning) const;
  void stop() noexcept;

  // The mutex is held for these.
  [[nodiscard]] std::size_t capacity() const;
  void dispatch();
  void deliver(Replica& replica, RequestId id, const Completion& added);
  void requeue_requests(Replica& replica, const Error& cause);
  void note_failed_load(Replica& replica, const Error& cause);
  void throw_if_failed() const;

  Context context_;
  PoolPlan plan_;
  bool locality_;
  mutable std::mutex mutex_;
  std::deque<Replica> replicas_;
  std::map<RequestId, PendingRequest> unfinished_requests_;
  std::set<RequestId> queue_;  ///< The oldest first.
  RequestId last_id_ = 0;
  PublishedWeights weights_;
  std::uint64_t weights_version_ = 0;
  bool has_served_ = false;
  bool stopping_ = false;
  std::optional<Error> failure_;
};

}  // namespace troupe::train
