#pragma once

#include <troupe/datasets/files.hpp>
#include <troupe/train/train.hpp>

#include "files/hugging_face.hpp"
#include "support/cluster.hpp"
#include "support/scratch_folder.hpp"
#include "train/tiny_run.hpp"

namespace troupe::train {

inline std::string bytes_in(const std::filesystem::path& path) {
  return datasets::InputFile{path}.read_some(0, SIZE_MAX);
}

/// TinyRun as files and a config, on a cluster of two nodes.
struct TinyJob {
  TinyJob() {
    const testing::TinyRun tiny;
    save_model(folder / "start", ModelFiles::describe(tiny.model), testing::tiny_weights());
    std::string bytes;
    for (const std::int32_t token : tiny.tokens()) bytes += {static_cast<char>(token), '\0'};
    config = {.model = {.from = folder / "start"},
              .data = {.train = {folder.write("tokens.bin", bytes)},
                       .sequence_length = tiny.sequence_length,
                       .shuffle = false},
              .optimizer = tiny.optimizer,
              .run = {.steps = tiny.steps, .batch = tiny.batch, .workers = 2, .output = folder / "out"}};
  }

  std::vector<StepResult> train(const std::string& output, bool resume = false) {
    config.run.output = folder / output;
    std::vector<StepResult> results;
    const auto on_step = [&](const Metrics& metrics) {
      results.push_back({metrics.at("loss"), metrics.at("grad_norm")});
      last = metrics;
      if (after_step) after_step();
    };
    run(runtime, config,
        {.resume = resume,
         .on_step = on_step,
         .on_notice = [&](const std::string& sentence) { notices += sentence + "\n"; },
         .stop_requested = [&] { return stopping; }});
    return results;
  }

  Runtime runtime = testing::start_cluster({.nodes = 2});
  testing::ScratchFolder folder;
  Config config;
  Metrics last;
  std::string notices;
  std::function<void()> after_step;
  bool stopping = false;
};

}  // namespace troupe::train
