#include <troupe/train/engine_pool.hpp>

#include "backend.hpp"
#include "pool/replica_placement.hpp"
#include "pool/replica_set.hpp"
#include "registration.hpp"

namespace troupe::train {

RequestStream::RequestStream(detail::ReplicaSet& replicas)
    : replicas_{replicas}, channel_{std::make_shared<detail::RequestChannel>()} {}

RequestStream::~RequestStream() { replicas_.cancel(*channel_); }

RequestId RequestStream::submit(std::vector<GenerationRequest> requests) {
  const std::size_t count = requests.size();
  replicas_.submit(channel_, submitted_, std::move(requests));
  unfinished_ += count;
  return std::exchange(submitted_, submitted_ + count);
}

std::vector<RequestProgress> RequestStream::next(std::chrono::milliseconds timeout) {
  std::vector<RequestProgress> progress = replicas_.next(*channel_, timeout);
  for (const RequestProgress& each : progress) {
    if (each.added.finish) --unfinished_;
  }
  return progress;
}

std::vector<Completion> RequestStream::wait() {
  std::vector<Completion> completions(submitted_);
  while (unfinished_ != 0) {
    for (const auto& [id, added] : next(std::chrono::minutes{1})) {
      added.throw_if_failed();
      completions[id].append(added);
    }
  }
  return completions;
}

EnginePool::EnginePool(const Context& context, const InferenceModel& model,
                       const EnginePoolOptions& options) {
  require_added(context);
  check_replica_count(options.replicas);
  if (options.timeout.count() <= 0) throw InvalidArgument{"a pool's `timeout` must be above 0"};
  const BackendChoice backend =
      choose_backend(options.engine.device, options.replicas, context.nodes(), "the number of replicas");
  if (!backend.notice.empty()) context.warn(backend.notice);
  PoolPlan plan{.engine = EnginePlan::of(model, options.engine, backend.device),
                .rules = model.files().rules,
                .options = options};
  plan.places = spread_replicas(context, plan.engine, options.replicas);
  replicas_ = std::make_unique<detail::ReplicaSet>(context, std::move(plan));
}

EnginePool::~EnginePool() = default;

std::vector<Completion> EnginePool::complete(std::vector<GenerationRequest> requests) const {
  RequestStream stream = open_stream();
  stream.submit(std::move(requests));
  return stream.wait();
}

PoolStatus EnginePool::status() const { return replicas_->status(); }

}  // namespace troupe::train
