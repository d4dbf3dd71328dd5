#include "rlhf/phase_algorithm.hpp"

#include <fmt/format.h>

namespace troupe::train::rlhf {

RunOptions PhaseInputs::run_options(std::vector<std::string> headline) const {
  const auto last_step = std::make_shared<std::uint64_t>(1);
  const auto on_start = [this, last_step](std::uint64_t steps) {
    *last_step = steps;
    if (options.on_start) options.on_start(phase, steps);
  };
  const auto on_step = [this, last_step, headline = std::move(headline)](const Metrics& metrics) {
    if (options.on_step) options.on_step(phase, metrics);
    const auto step = static_cast<std::uint64_t>(metrics.at("step"));
    const bool validated = std::ranges::any_of(
        metrics, [](const auto& metric) { return metric.first.starts_with("validation_"); });
    const bool ends_a_tenth = step * 10 / *last_step != (step - 1) * 10 / *last_step;
    if (!validated && !ends_a_tenth) return;
    std::vector<std::string> figures;
    for (const std::string& name : headline) {
      if (metrics.contains(name)) figures.push_back(fmt::format("{} {:.4g}", name, metrics.at(name)));
    }
    notify(fmt::format("At {}/{}: {}", step, *last_step, fmt::join(figures, ", ")));
  };
  return {.resume = options.resume,
          .on_step = on_step,
          .on_notice = notify,
          .on_start = on_start,
          .stop_requested = options.stop_requested,
          .hub = options.hub};
}

PhaseAlgorithm::PhaseAlgorithm(const PhaseInputs& inputs, Workload work, Fingerprints fingerprints)
    : RowAlgorithm{{inputs.config.data.shuffle, inputs.config.of(inputs.phase).run.seed,
                    inputs.config.of(inputs.phase).run.batch, inputs.held_out.size(),
                    "To start this step afresh, remove " + folder_of(inputs.config, inputs.phase).string()},
                   std::move(work),
                   std::move(fingerprints)},
      inputs_{inputs} {}

}  // namespace troupe::train::rlhf
