#pragma once

#include "trainer/algorithm.hpp"

#include <chrono>

namespace troupe::train {

/// The step of the best checkpoint up to this one, if its run kept one.
[[nodiscard]] std::optional<std::uint64_t> best_step_of(const RunRecord& record);
/// Whether it has one that was measured on the criterion's data.
[[nodiscard]] bool has_comparable_best(const RunRecord& record, const Criterion& criterion);
/// Makes this record's step the best, if it is better than those before. Says whether it is.
bool note_if_best(RunRecord& record, const Criterion& criterion, const Metrics& metrics);
void forget_best(RunRecord& record);

/// Saves a run's models, one checkpoint at a time, and removes those that are no longer to be kept.
///
/// Finite weights can still give a loss that is not. So a run that keeps one checkpoint holds the one before
/// it as a spare, until a step from the newest has gone well or the run has taken its last.
///
/// KEEPER-1 (first model last): a checkpoint of the first model is completed after those of the others.
class CheckpointKeeper {
 public:
  /// `groups` must outlive this. `newest` is that of the newest complete checkpoint, or has the step 0.
  CheckpointKeeper(std::span<const ModelGroup> groups, const RunConfig& run, RunRecord newest);

  /// Of the newest complete checkpoint.
  [[nodiscard]] std::uint64_t saved_step() const { return newest_.step; }

  /// Completes the last save first. With a `patience`, this one goes on during later steps if it takes
  /// longer.
  void save(const RunRecord& record, std::optional<std::chrono::duration<double>> patience);
  /// Waits for a save that is under way.
  void finish();
  /// Says that the newest checkpoint has sound weights. It also completes a save that is ready.
  void note_sound();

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
