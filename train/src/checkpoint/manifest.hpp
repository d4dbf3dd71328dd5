#pragma once

#include <troupe/train/checkpoint.hpp>

#include "files/safetensors.hpp"
#include "system/crypto.hpp"

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace troupe::train {

/// Elements [first, first + count) of a tensor, in row-major order.
struct ElementRange {
  std::string tensor;
  std::size_t first = 0;
  std::size_t count = 0;
};

/// What tells a shard's file from any other.
struct ShardSeal {
  std::uint64_t bytes = 0;
  troupe::detail::HexDigest sha256{};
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
