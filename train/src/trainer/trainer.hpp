#pragma once

#include <troupe/train/train.hpp>

#include "trainer/algorithm.hpp"
#include "trainer/run_folder.hpp"

namespace troupe::train {

class CheckpointManager;

/// Runs an Algorithm. It owns what every kind of training needs: the workers and their restarts, resuming,
/// the learning rate, metrics, validation, checkpoints, stopping, and the export of the model. It runs on the
/// driver.
class Trainer {
 public:
  /// Chooses the device, and settles the number of workers. `run` has been checked. `context` and `options`
  /// must outlive this.
  Trainer(const Context& context, const OptimizerConfig& optimizer, const RunConfig& run,
          const RunOptions& options);

  [[nodiscard]] const RunFolder& folder() const { return folder_; }
  void notify(const std::string& sentence) const;

  /// A plan with this run's settings, for a model that is not trained.
  [[nodiscard]] ModelPlan plan_for(const ModelFiles& files, const ModelSource& source) const;
  /// Throws OutOfMemory if these would not fit together. `run` calls it, unless it has been called.
  void require_memory(std::span<const ModelPlan> models);

  /// Takes the steps that are left, and returns the folder of the final model.
  std::filesystem::path run(Algorithm& algorithm);

 private:
  [[nodiscard]] std::optional<RunRecord> last_saved() const;
  [[nodiscard]] std::optional<RunRecord> check_start(Algorithm& algorithm) const;
  [[nodiscard]] GangOptions gang_options(std::size_t gpu_users) const;
  void attempt(Algorithm& algorithm, Gang& first, const GangOptions& options);
  void rewind(std::span<const ModelPlan> models) const;
  void take_steps(Algorithm& algorithm, std::span<const ModelGroup> groups);
  [[nodiscard]] Metrics take_step(Algorithm& algorithm);
  void require_finite(const Metrics& metrics, CheckpointManager& manager) const;
  void export_model() const;

  const Context& context_;
  const RunOptions& options_;
  OptimizerConfig optimizer_;
  RunConfig run_;  ///< With `run.epochs`, its `steps` are set once the data has been read.
  RunFolder folder_;
  DeviceChoice device_ = DeviceChoice::Cpu;
  RunRecord done_;  ///< Up to the latest step.
  bool memory_checked_ = false;
  bool announced_ = false;
};

}  // namespace troupe::train
