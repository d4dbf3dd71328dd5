#pragma once

#include "checkpoint/sha256.hpp"
#include "files/safetensors.hpp"

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace troupe::train {

/// What fixes the order of a run's sequences, and how far it has come.
struct DataPosition {
  std::uint64_t sequences_taken = 0;
  std::uint64_t tokens = 0;  ///< In the training data.
  std::uint64_t sequence_length = 0;
  bool shuffle = true;
  std::uint64_t seed = 0;
};

/// What a checkpoint says about its run.
struct RunRecord {
  std::uint64_t step = 0;    ///< The last one done, which is also AdamW's count and the schedule's position.
  double learning_rate = 0;  ///< Of that step.
  DataPosition data;
  std::map<std::string, std::string> model_texts;  ///< config.json and the tokenizer's files.
};

/// Elements [first, first + count) of a tensor, in row-major order.
struct ElementRange {
  std::string tensor;
  std::size_t first = 0;
  std::size_t count = 0;
};

/// What tells a shard's file from any other.
struct ShardSeal {
  std::uint64_t bytes = 0;
  HexDigest sha256{};
};

struct ShardRecord {
  std::string file;
  ShardSeal seal;
  std::vector<ElementRange> ranges;
};

/// A checkpoint's manifest.json. docs/checkpoints.md describes the format.
///
/// CHECKPOINT-1 (complete or absent): the manifest is written last and atomically, and is removed first.
/// CHECKPOINT-2 (manifest alone): a reader learns every file's name, content and place from the manifest.
struct Manifest {
  static constexpr std::uint64_t version = 1;
  static constexpr const char* file_name = "manifest.json";

  RunRecord run;
  std::vector<NamedShape> tensors;
  std::vector<ShardRecord> shards;

  [[nodiscard]] static Manifest read(const std::filesystem::path& folder);
  void write(const std::filesystem::path& folder) const;
};

}  // namespace troupe::train
