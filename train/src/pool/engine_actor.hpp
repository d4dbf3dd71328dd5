#pragma once

#include "inference/engine_plan.hpp"
#include "pool/layer_weights.hpp"

#include <map>
#include <memory>

namespace troupe::train {

/// What has happened to a replica's requests since its last call.
struct RequestChanges {
  std::map<RequestId, GenerationRequest> added;
  std::vector<RequestId> cancelled;

  MSGPACK_DEFINE(added, cancelled)
};

struct EngineReport {
  std::vector<RequestProgress> progress;
  EngineStats stats;

  MSGPACK_DEFINE(progress, stats)
};

/// One replica's engine. The ids of its requests are the pool's.
class EngineActor {
 public:
  EngineActor();
  EngineActor(const EngineActor&) = delete;
  EngineActor& operator=(const EngineActor&) = delete;
  ~EngineActor();

  /// Returns the device's name.
  std::string load(const EnginePlan& plan);
  /// It has no requests.
  void set_weights(const PublishedWeights& weights);
  /// Makes a pass if there is a request, and more if they take only moments.
  EngineReport advance(const RequestChanges& changes);

 private:
  std::unique_ptr<detail::LocalEngine> engine_;
  std::map<RequestId, RequestId> pool_ids_;  ///< By the engine's.
};

}  // namespace troupe::train
