#pragma once

#include <troupe/compute/cpu_device.hpp>

#include "compute/rank_threads.hpp"
#include "train/tiny_run.hpp"

#include <deque>

namespace troupe::testing {

/// The steps of a run on `data_ranks` times `tensor_ranks` threads.
inline std::vector<train::StepResult> run_on_cpu(const TinyRun& run, std::size_t data_ranks,
                                                 std::size_t tensor_ranks = 1) {
  std::deque<compute::SharedMemoryGroup> data_groups;
  std::deque<compute::SharedMemoryGroup> tensor_groups;
  for (std::size_t rank = 0; rank < tensor_ranks; ++rank)
    data_groups.emplace_back(compute::WorldSize{data_ranks});
  for (std::size_t rank = 0; rank < data_ranks; ++rank)
    tensor_groups.emplace_back(compute::WorldSize{tensor_ranks});
  const auto join = [](const compute::SharedMemoryGroup& group, std::size_t rank) {
    return compute::SharedMemoryGroup::join(group.address(), {rank}, std::chrono::minutes{2});
  };
  const auto run_rank = [&](const compute::Collective& all) {
    const std::size_t data_rank = all.rank().value / tensor_ranks;
    const std::size_t tensor_rank = all.rank().value % tensor_ranks;
    const auto data = join(data_groups[tensor_rank], data_rank);
    const auto tensor = tensor_ranks > 1 ? join(tensor_groups[data_rank], tensor_rank) : nullptr;
    return run.run(*compute::make_cpu_device(1), *data, tensor.get());
  };
  return on_rank_threads(data_ranks * tensor_ranks, run_rank).back();
}

/// A group of one rank.
struct LoneRank {
  compute::SharedMemoryGroup group{compute::WorldSize{1}};
  std::unique_ptr<compute::Collective> collective =
      compute::SharedMemoryGroup::join(group.address(), {0}, std::chrono::minutes{1});
};

/// An engine with a group of its own.
struct LoneEngine {
  explicit LoneEngine(const TinyRun& run, std::unique_ptr<compute::Device> own = compute::make_cpu_device(1))
      : device{std::move(own)}, engine{run.engine_options(), *device, {*rank.collective}} {
    engine.load(tiny_weights());
  }

  [[nodiscard]] const train::Layout& layout() const { return engine.model().model().layout(); }

  train::StepResult train(const train::TokenBatch& batch, const train::Step& step) {
    return engine.train({&batch, 1}, step);
  }

  std::vector<float> read(train::State state, const train::Parameter& parameter) {
    return engine.parameters().gather(state, parameter.name);
  }

  std::unique_ptr<compute::Device> device;
  LoneRank rank;
  train::Engine engine;
};

}  // namespace troupe::testing
