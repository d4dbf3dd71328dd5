#pragma once

#include <troupe/train/gang.hpp>

#include "trainer/model_plan.hpp"

namespace troupe::train {

/// One model on a gang of its own. Each rank keeps a RankModel, which an algorithm's gang functions work on.
class ModelGroup {
 public:
  /// Loads the model, from its checkpoint of `step` unless that is 0. `gang` must outlive this.
  ModelGroup(Gang& gang, ModelPlan plan, std::uint64_t step);

  [[nodiscard]] Gang& gang() const { return gang_; }
  [[nodiscard]] const ModelPlan& plan() const { return plan_; }

  /// Has the ranks start on their shards of a checkpoint. With `in_background`, they write while later steps
  /// run.
  void begin_save(std::uint64_t step, bool in_background) const;
  /// Completes that checkpoint if every shard is on disk, and says whether it has. The record gets the
  /// model's texts.
  [[nodiscard]] bool finish_save(RunRecord record, bool wait) const;

 private:
  Gang& gang_;
  ModelPlan plan_;
  Layout saved_layout_;
};

}  // namespace troupe::train
