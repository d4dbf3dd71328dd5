#pragma once

#include <troupe/train/optimizer.hpp>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace troupe::train {

/// What fixes the order of a `datasets::SequenceReader`, and how far a run has come in it.
struct DataPosition {
  std::uint64_t sequences_taken = 0;
  std::uint64_t tokens = 0;  ///< In the training data.
  std::uint64_t sequence_length = 0;
  bool shuffle = true;
  std::uint64_t seed = 0;
};

/// What a checkpoint says about its run. Only `step` is needed. All text is UTF-8.
struct RunRecord {
  std::uint64_t step = 0;    ///< The last one done, which is also AdamW's count and the schedule's position.
  double learning_rate = 0;  ///< Of that step.
  DataPosition data;
  std::map<std::string, std::string> model_texts;  ///< config.json and the tokenizer's files.
  std::map<std::string, std::string> positions;    ///< By dataset, as `datasets::Position` spells them.
  std::map<std::string, std::string> notes;        ///< Whatever else the run needs to go on.
};

/// A folder of checkpoints, `step-N`, of one optimizer. Any number of ranks at any ZeRO stage can restore
/// what any other saved. Every rank must see the same folder, which may be an s3:// URI. Frozen parameters
/// are not saved.
class Checkpoints {
 public:
  /// A save removes all but the newest `keep`.
  explicit Checkpoints(const std::filesystem::path& folder, std::size_t keep = 3);

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }
  [[nodiscard]] std::filesystem::path path_of(std::uint64_t step) const;
  /// The step of the newest that is complete.
  [[nodiscard]] std::optional<std::uint64_t> newest() const;
  /// Reads the record from that step's manifest, without verifying the shards. Throws NotFound if the step
  /// has no folder, InvalidData if the manifest is missing or damaged, and Unsupported for another format
  /// version.
  [[nodiscard]] RunRecord record_of(std::uint64_t step) const;

  /// Every rank calls it, and rank 0's record counts. When it returns, the checkpoint is complete. Throws
  /// AlreadyExists if there is one of this step or a later one, and InvalidData if the state is not finite.
  void save(ShardedOptimizer& optimizer, const RunRecord& record) const;
  /// Every rank calls it. Verifies the newest checkpoint and loads it, if there is one. Throws InvalidData
  /// naming a damaged shard, and InvalidArgument naming a tensor in which the layout differs.
  std::optional<RunRecord> restore(ShardedOptimizer& optimizer) const;

  /// Whether there is any `step-N`, complete or not.
  [[nodiscard]] bool any() const;
  /// Throws AlreadyExists if an unfinished `step-N` holds something that Troupe did not write.
  void require_own() const;
  /// Removes the checkpoints of later steps. One process calls it, while none saves.
  void discard_after(std::uint64_t step) const;

 private:
  std::filesystem::path folder_;
  std::size_t keep_;
};

// Tools for a folder such as `checkpoints/step-100`. They need no cluster, hold one tensor or less in
// memory, and keep few files open. Each first verifies the checkpoint, and throws InvalidData naming a
// shard that is missing, cut short, altered or from another checkpoint.
// A destination must be absent or empty, and appears only when it is complete. Any path may be an s3:// URI.
// There a destination's files appear one by one, and its manifest or config comes last.

struct CheckpointSummary {
  std::uint64_t step = 0;
  std::size_t shards = 0;
  std::size_t parameters = 0;
};

/// Checks every shard against the manifest, and blocks until it is done. Throws NotFound if the folder is
/// missing. Throws InvalidData if the manifest is missing or damaged, or if a shard is missing, truncated,
/// altered or from another checkpoint.
CheckpointSummary verify_checkpoint(const std::filesystem::path& checkpoint);

/// Writes the same state, bit for bit, as another number of shards.
void reshard_checkpoint(const std::filesystem::path& checkpoint, const std::filesystem::path& destination,
                        std::size_t shards);

/// Writes the weights as a Hugging Face model folder, or as `model.safetensors` alone if the checkpoint has
/// no config.json. A checkpoint of LoRA becomes a PEFT adapter. The weights are fp32 unless a precision is
/// given.
void export_checkpoint(const std::filesystem::path& checkpoint, const std::filesystem::path& destination);
void export_checkpoint(const std::filesystem::path& checkpoint, const std::filesystem::path& destination,
                       Precision precision);

/// The weights, by name, for one thread at a time. The source throws InvalidArgument for a parameter that
/// the checkpoint lacks or has in another shape.
[[nodiscard]] ParameterSource checkpoint_weights(const std::filesystem::path& checkpoint);

}  // namespace troupe::train
