#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>

/// Tools for a folder such as `checkpoints/step-100`. They need no cluster, hold one tensor or less in
/// memory, and keep few files open. Each first verifies the checkpoint, and throws InvalidData naming a
/// shard that is missing, cut short, altered or from another checkpoint.
/// A destination must be absent or empty, and appears only when it is complete.
namespace troupe::train {

struct CheckpointSummary {
  std::uint64_t step = 0;
  std::size_t shards = 0;
  std::size_t parameters = 0;
};

CheckpointSummary verify_checkpoint(const std::filesystem::path& checkpoint);

/// Writes the same state, bit for bit, as another number of shards.
void reshard_checkpoint(const std::filesystem::path& checkpoint, const std::filesystem::path& destination,
                        std::size_t shards);

/// Writes the weights as a Hugging Face model folder.
void export_checkpoint(const std::filesystem::path& checkpoint, const std::filesystem::path& destination);

}  // namespace troupe::train
