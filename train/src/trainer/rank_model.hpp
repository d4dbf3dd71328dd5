#pragma once

#include <troupe/train/member.hpp>

#include "checkpoint/checkpoint_files.hpp"
#include "trainer/model_plan.hpp"

#include <future>
#include <optional>

namespace troupe::train {

/// One rank's part of a model, which stays with the rank between calls. Every rank of the gang must call a
/// method that is marked "collective".
class RankModel {
 public:
  /// Collective. `place` is this rank's position in the mesh. Each `tensor_parallel` consecutive positions
  /// form a tensor group. With a `step` other than 0, the state is that checkpoint's.
  RankModel(const Member& member, ModelPlan plan, std::size_t place, std::uint64_t step);

  [[nodiscard]] const ModelPlan& plan() const { return plan_; }
  [[nodiscard]] std::size_t data_rank() const { return mesh_.data.rank().value; }
  [[nodiscard]] Engine& engine() { return engine_; }

  /// Collective: starts to write this rank's shard of a checkpoint. With `in_background`, it copies the state
  /// and returns while a thread writes it, if the machine has room for the copy.
  void begin_save(std::uint64_t step, bool in_background);
  /// The shard's seal, once it is on disk. Throws what went wrong in writing it.
  [[nodiscard]] std::optional<ShardSeal> saved_shard(bool wait);

  /// Collective: all of one parameter, without its padding, on every rank.
  [[nodiscard]] std::vector<float> gather_whole(State state, nn::Weight weight);

 private:
  /// By parameter, and then by State: the elements of this rank's shard.
  using Snapshot = std::map<std::string, std::array<std::vector<float>, saved_states.size()>>;

  [[nodiscard]] ParameterSource first_weights() const;
  void restore(const Member& member, std::uint64_t step);
  [[nodiscard]] Snapshot take_snapshot(const std::vector<Piece>& pieces);

  ModelPlan plan_;
  compute::Rank rank_;
  compute::WorldSize world_;
  Mesh mesh_;
  Engine engine_;
  Layout saved_layout_;
  std::shared_future<ShardSeal> shard_;  ///< Last, because its destructor waits for the thread.
};

}  // namespace troupe::train
