#pragma once

#include <troupe/datasets/files.hpp>
#include <troupe/train/train.hpp>

#include "support/cluster.hpp"
#include "support/scratch_folder.hpp"
#include "train/inference/tiny_chat_model.hpp"

namespace troupe::train {

/// A tiny chat model in `model`, and what the latest run has reported.
struct TuningProject {
  TuningProject() { testing::save_tiny_chat_model(folder / "model"); }

  /// Unless it resumes, the earlier run is removed. It stops after the step `stop_after`.
  RunOptions watched(bool resume = false) {
    if (!resume) remove_all(folder / "out");
    steps.clear();
    return {.resume = resume,
            .on_step = [this](const Metrics& metrics) { steps.push_back(metrics); },
            .on_notice = [this](const std::string& sentence) { notices += sentence + "\n"; },
            .stop_requested = [this] { return !steps.empty() && steps.back().at("step") == stop_after; }};
  }

  [[nodiscard]] std::vector<double> column(const std::string& name) const {
    std::vector<double> values(steps.size());
    std::ranges::transform(steps, values.begin(), [&](const Metrics& step) { return step.at(name); });
    return values;
  }

  [[nodiscard]] std::string saved(const std::string& file) const {
    return datasets::InputFile{folder / "out" / file}.read_some(0, SIZE_MAX);
  }

  testing::ScratchFolder folder;
  Runtime runtime = testing::start_cluster({.nodes = 2});
  std::vector<Metrics> steps;
  std::string notices;
  double stop_after = 0;
};

}  // namespace troupe::train
