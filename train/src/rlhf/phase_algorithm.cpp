#include "rlhf/phase_algorithm.hpp"

#include "rlhf/sequence_calls.hpp"
#include "trainer/run_notices.hpp"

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
    if (!validated && step * 10 / *last_step == (step - 1) * 10 / *last_step) return;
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
    : inputs_{inputs},
      work_{std::move(work)},
      fingerprints_{std::move(fingerprints)},
      order_{work_.items + 1,
             {.length = 1,
              .shuffle = inputs.config.data.shuffle,
              .seed = inputs.config.of(inputs.phase).run.seed}} {
  fingerprints_["the order of the rows, which data.shuffle and the seed settle,"] =
      inputs.config.data.shuffle ? std::to_string(inputs.config.of(inputs.phase).run.seed) : "unshuffled";
}

void PhaseAlgorithm::check_start(const std::optional<RunRecord>& saved, const std::string& path) {
  if (!saved) return;
  for (const auto& [name, fingerprint] : fingerprints_) {
    if (saved->notes.contains(name) && saved->notes.at(name) == fingerprint) continue;
    throw InvalidArgument{
        fmt::format("cannot resume: {} changed after {} was saved. To start this step afresh, remove {}",
                    name, path, folder_of(inputs_.config, inputs_.phase).string())};
  }
}

std::string PhaseAlgorithm::describe_data() const { return counted(work_.items, "row"); }

void PhaseAlgorithm::start(std::span<const ModelGroup> groups, const RunRecord& /*done*/) {
  groups_ = groups;
  for (const ModelGroup& group : groups) prepare_for_sequences(group);
}

void PhaseAlgorithm::describe(RunRecord& record) const {
  for (const auto& [name, fingerprint] : fingerprints_) record.notes[name] = fingerprint;
  record.data.shuffle = inputs_.config.data.shuffle;
  record.data.seed = inputs_.config.of(inputs_.phase).run.seed;
}

std::vector<std::size_t> PhaseAlgorithm::items_of(const TrainingStep& step) const {
  std::vector<std::size_t> items(inputs_.config.of(inputs_.phase).run.batch);
  for (std::size_t index = 0; index < items.size(); ++index) items[index] = order_.at(step.position + index);
  return items;
}

}  // namespace troupe::train::rlhf
