#pragma once

#include "trainer/algorithm.hpp"

#include <chrono>

namespace troupe::train {

/// Throws InvalidData, naming the checkpoint at `path`, if its notes on the best step are damaged.
void check_notes_of_best(const RunRecord& record, const std::string& path);
/// The step of the best checkpoint up to this one, if its run kept one.
[[nodiscard]] std::optional<std::uint64_t> best_step_of(const RunRecord& record);
/// Whether the record's best step was measured on the same validation data.
[[nodiscard]] bool has_comparable_best(const RunRecord& record, const ValidationMetric& validation_metric);
/// Makes this record's step the best, if it is better than those before. Says whether it is.
bool note_if_best(RunRecord& record, const ValidationMetric& validation_metric, const Metrics& metrics);
void forget_best(RunRecord& record);

/// Saves a run's models, one checkpoint at a time, and removes those that are no longer to be kept.
///
/// A checkpoint's weights can be finite and still give a NaN loss. So a run that keeps one checkpoint also
/// keeps the one before it, until the next step has succeeded or the run has ended.
///
/// SAVE-ORDER-1 (first model last): a checkpoint of the first model is completed after those of the others.
class CheckpointManager {
 public:
  /// `groups` must outlive this. `newest` is that of the newest complete checkpoint, or has the step 0.
  CheckpointManager(std::span<const ModelGroup> groups, const RunConfig& run, RunRecord newest);

  /// Of the newest complete checkpoint.
  [[nodiscard]] std::uint64_t saved_step() const { return newest_.step; }

  /// Completes the previous save first. If this one takes longer than `max_wait`, it goes on in the
  /// background.
  void save(const RunRecord& record, std::optional<std::chrono::duration<double>> max_wait);
  /// Waits for a save that is under way.
  void finish();
  /// Says that the newest checkpoint's weights have given a finite loss. It also completes a save that is
  /// ready.
  void mark_weights_healthy();

 private:
  void complete(bool wait);
  void remove_old(std::size_t keep) const;

  std::vector<const ModelGroup*> trained_;
  std::size_t keep_;
  RunRecord newest_;
  std::optional<RunRecord> pending_;
  std::size_t unfinished_models_ = 0;
  bool has_spare_ = true;
};

}  // namespace troupe::train
