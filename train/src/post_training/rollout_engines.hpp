#pragma once

#include <troupe/train/grpo.hpp>

#include "pool/replica_set.hpp"
#include "trainer/model_group.hpp"

namespace troupe::train::grpo {

/// Where the engines of a run go. Throws InvalidArgument or Unsupported if the cluster has no room for them.
/// Each GPU that they share has `gpu_users` processes.
[[nodiscard]] PoolPlan plan_engines(const Context& context, const Config& config, const ModelPlan& policy,
                                    const ModelFiles& files, std::size_t gpu_users);

/// Completions that are being drawn, or have been.
class Rollouts {
 public:
  Rollouts(detail::ReplicaSet& engines, std::vector<GenerationRequest> requests, std::uint64_t policy_step);

  /// How many steps the policy that draws them had taken.
  [[nodiscard]] std::uint64_t policy_step() const { return policy_step_; }
  [[nodiscard]] const std::vector<Completion>& wait();

 private:
  RequestStream stream_;
  std::uint64_t policy_step_;
  std::vector<Completion> completions_;
};

/// Engine actors that follow a policy as it is trained.
class RolloutEngines {
 public:
  /// `policy` must outlive every call.
  RolloutEngines(const Context& context, const PoolPlan& plan, const ModelGroup& policy)
      : policy_{policy}, engines_{context, plan} {}

  /// Starts on some requests with the policy's present weights, after `policy_step` steps. All earlier ones
  /// have been waited for. The result must not outlive this.
  [[nodiscard]] std::unique_ptr<Rollouts> begin(std::vector<GenerationRequest> requests,
                                                std::uint64_t policy_step);

 private:
  const ModelGroup& policy_;
  detail::ReplicaSet engines_;
  std::optional<std::uint64_t> published_step_;
};

void add_weight_publishing(Registry& code);

}  // namespace troupe::train::grpo
