#include "nn/memory_plan.hpp"

#include <map>

namespace troupe::train::nn {
namespace {

/// For each step in order, the tensors that it uses.
std::vector<std::vector<std::size_t>> tensors_by_step(const Schedule& schedule) {
  std::vector<std::vector<std::size_t>> steps;
  for (const std::vector<Stage>* pass : {&schedule.forward, &schedule.backward}) {
    for (const Stage& stage : *pass) {
      for (const Step& step : stage.steps) {
        std::vector<std::size_t>& tensors = steps.emplace_back();
        for (const Binding& binding : step.values) tensors.push_back(binding.tensor);
        for (const Binding& binding : step.gradients) tensors.push_back(binding.tensor);
      }
    }
  }
  return steps;
}

}  // namespace

MemoryPlan plan_memory(const Graph& graph, const Schedule& schedule) {
  constexpr std::size_t none = SIZE_MAX;
  const auto steps = tensors_by_step(schedule);
  std::vector<std::size_t> last_use(schedule.tensors.size());
  for (std::size_t step = 0; step < steps.size(); ++step) {
    for (const std::size_t tensor : steps[step]) last_use[tensor] = step;
  }

  MemoryPlan plan{.buffer_of = std::vector(schedule.tensors.size(), none)};
  std::multimap<std::size_t, std::size_t> idle;  // Buffers, by size.
  const auto place = [&](std::size_t tensor) {
    if (plan.buffer_of[tensor] != none) return;
    const Graph::ValueInfo& value = graph.values()[schedule.tensors[tensor]];
    const std::size_t bytes = graph.most(value.rows) * value.cols * size_of(value.type);
    // The smallest that fits, and of those the last freed, which is most likely still in the cache. A far
    // larger one is left for a tensor of its own size.
    if (const auto fitting = idle.lower_bound(bytes); fitting != idle.end() && fitting->first <= 2 * bytes) {
      plan.buffer_of[tensor] = idle.extract(std::prev(idle.upper_bound(fitting->first))).mapped();
      return;
    }
    plan.buffer_of[tensor] = plan.buffer_bytes.size();
    plan.buffer_bytes.push_back(bytes);
  };

  const auto set_aside = [&](std::size_t tensor) {
    place(tensor);
    last_use[tensor] = none;
  };
  for (const Binding& given : schedule.given) set_aside(given.tensor);
  set_aside(schedule.output);
  if (schedule.output_gradient) set_aside(*schedule.output_gradient);

  for (std::size_t step = 0; step < steps.size(); ++step) {
    for (const std::size_t tensor : steps[step]) place(tensor);
    for (const std::size_t tensor : steps[step]) {
      if (last_use[tensor] != step) continue;
      last_use[tensor] = none;
      idle.emplace(plan.buffer_bytes[plan.buffer_of[tensor]], plan.buffer_of[tensor]);
    }
  }
  return plan;
}

}  // namespace troupe::train::nn
