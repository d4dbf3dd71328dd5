#pragma once

#include <troupe/runtime/context.hpp>
#include <troupe/train/inference.hpp>

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace troupe::train {

namespace detail {
class ReplicaSet;
struct RequestChannel;
}  // namespace detail

inline constexpr std::size_t most_replicas = 256;

struct EnginePoolOptions {
  InferenceOptions engine;
  /// Each is an actor with a whole copy of the model. It owns a GPU, or a share of its machine's cores.
  std::size_t replicas = 1;
  /// Unfinished requests beyond those that the replicas can run at once. More are refused.
  std::size_t most_waiting = 256;
  /// Prefers the replica that holds the start of a prompt, unless the cluster has locality off.
  bool locality = true;
  /// A replica that takes longer to load, or to make one pass, is replaced.
  std::chrono::milliseconds timeout = std::chrono::minutes{10};
  /// Gets a sentence when a replica is ready or lost, on any thread. By default a loss is a warning in the
  /// driver's log.
  std::function<void(const std::string&)> on_notice;
};

/// A snapshot of one replica in a pool.
struct ReplicaStatus {
  bool ready = false;
  std::string device_name;
  /// The requests that this replica has been given and has not finished.
  std::size_t requests = 0;
  EngineStats engine;  ///< Its totals include those of the actors that it replaced.
  std::uint64_t replacements = 0;
};

/// A snapshot from `EnginePool::status`. It is a copy, so it does not change and may outlive the pool.
struct PoolStatus {
  std::vector<ReplicaStatus> replicas;
  std::size_t queued = 0;    ///< Requests that wait for a replica.
  std::size_t capacity = 0;  ///< The most unfinished requests.
};

/// One caller's requests to a pool. Destroying it cancels those that are unfinished. For one thread at a
/// time, and it must not outlive the pool.
class RequestStream {
 public:
  explicit RequestStream(detail::ReplicaSet& replicas);
  RequestStream(const RequestStream&) = delete;
  RequestStream& operator=(const RequestStream&) = delete;
  ~RequestStream();

  /// Queues all of them or none. A stream numbers its requests from 0, and this returns the first's id.
  /// Throws as `InferenceModel::check` does, and LimitExceeded if the pool is full.
  RequestId submit(std::vector<GenerationRequest> requests);

  /// Waits until some requests have progressed, or `timeout` has passed. Throws if no replica can load.
  [[nodiscard]] std::vector<RequestProgress> next(std::chrono::milliseconds timeout);
  /// How many requests `next` has yet to give the end of.
  [[nodiscard]] std::size_t unfinished() const { return unfinished_; }

  /// Waits for every request, if `next` has never been called. Throws if one fails.
  [[nodiscard]] std::vector<Completion> wait();

 private:
  detail::ReplicaSet& replicas_;
  std::shared_ptr<detail::RequestChannel> channel_;
  std::size_t submitted_ = 0;
  std::size_t unfinished_ = 0;
};

/// Inference engines on actors, behind one queue. Callable from any thread. Needs `train::add_to`, and must
/// not outlive the Runtime. Every node must see the model's folder at the same path, or in s3://.
///
/// POOL-1 (replicas come and go): a request whose replica dies goes on at another, or at the replacement. Its
/// caller gets each token once, and the same tokens.
class EnginePool {
 public:
  /// Returns while the replicas load. Requests wait for them.
  EnginePool(const Context& context, const InferenceModel& model, const EnginePoolOptions& options = {});
  EnginePool(const EnginePool&) = delete;
  EnginePool& operator=(const EnginePool&) = delete;
  ~EnginePool();

  /// Opens a stream for submitting requests and reading their progress. Any thread may open one, but only one
  /// thread at a time may use it. It must not outlive the pool.
  [[nodiscard]] RequestStream open_stream() const { return RequestStream{*replicas_}; }
  /// Runs some requests to their ends. Throws as RequestStream's methods do.
  [[nodiscard]] std::vector<Completion> complete(std::vector<GenerationRequest> requests) const;

  /// The current state of the replicas and the queue. If no replica can load, it throws the cause.
  [[nodiscard]] PoolStatus status() const;

 private:
  std::unique_ptr<detail::ReplicaSet> replicas_;
};

}  // namespace troupe::train
