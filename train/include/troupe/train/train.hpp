#pragma once

#include <troupe/runtime/context.hpp>
#include <troupe/runtime/registry.hpp>
#include <troupe/train/batch_inference.hpp>
#include <troupe/train/checkpoint.hpp>
#include <troupe/train/config.hpp>
#include <troupe/train/gang.hpp>
#include <troupe/train/generate.hpp>
#include <troupe/train/hub.hpp>
#include <troupe/train/model_tools.hpp>

#include <filesystem>
#include <functional>
#include <string>

namespace troupe::train {

/// Registers what gangs, training and inference run, datasets included. Call it before `serve_if_worker`.
void add_to(Registry& code);

/// The same without RLHF, DPO and GRPO, for a program that links only Troupe::trainer.
void add_trainer_to(Registry& code);

/// The callbacks are optional, and run on the thread that calls `run`.
struct RunOptions {
  bool resume = false;  ///< Go on from the newest complete checkpoint in `run.output`.
  /// Gets each line of metrics.jsonl, as its step ends. After a restart, steps since the checkpoint come
  /// again.
  std::function<void(const Metrics&)> on_step;
  /// Gets a sentence for the user now and then, such as what is trained where.
  std::function<void(const std::string&)> on_notice;
  /// Gets the number of the last step, before any is taken. With `run.epochs`, the data settles it.
  std::function<void(std::uint64_t)> on_start;
  /// Asked many times a second. Once it returns true, the run saves after its present step, and throws
  /// Cancelled unless that was the last. The library itself handles no signal.
  std::function<bool()> stop_requested;
  HubOptions hub;  ///< For a model or an adapter that is downloaded.
};

/// Trains as `config` says, on a gang of this cluster's actors, and returns the folder of the final model.
/// The config, the model, the data and the output folder are all checked before the first step.
std::filesystem::path run(const Context& context, const Config& config, const RunOptions& options = {});

struct MemoryEstimate {
  std::size_t parameters = 0;
  std::size_t trained_parameters = 0;
  double device_bytes = 0;  ///< Of one worker, apart from what its libraries take.
  double host_bytes = 0;    ///< What it keeps in host memory besides, as with `run.offload`.
};

/// The memory plan of a config, with every sequence of the full length. It needs no cluster, GPU, data or
/// weights.
[[nodiscard]] MemoryEstimate estimate_memory(const Config& config, const RunOptions& options = {});

}  // namespace troupe::train
