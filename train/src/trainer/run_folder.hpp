#pragma once

#include <troupe/train/gang.hpp>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>

namespace troupe::train {

/// A run's output: metrics.jsonl, tensorboard/, checkpoints/step-N/ and model/.
class RunFolder {
 public:
  explicit RunFolder(std::filesystem::path path) : path_{std::move(path)} {}

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::filesystem::path metrics() const { return path_ / "metrics.jsonl"; }
  [[nodiscard]] std::filesystem::path model() const { return path_ / "model"; }
  [[nodiscard]] std::filesystem::path tensorboard() const { return path_ / "tensorboard"; }
  [[nodiscard]] Checkpoints checkpoints() const { return Checkpoints{path_ / "checkpoints"}; }

  [[nodiscard]] bool holds_a_run() const;
  /// Whether a file is one of the run's own, which is never training data.
  [[nodiscard]] bool owns(const std::filesystem::path& file) const;

  /// Has `save` write a model folder, and puts its files in `model()`. Other files there stay. For a local
  /// run.
  void replace_model(const std::function<void(const std::filesystem::path&)>& save) const;
  /// Drops the metrics and the unfinished checkpoints of every later step.
  void rewind_to(std::uint64_t step) const;

 private:
  std::filesystem::path path_;
};

/// Makes a folder, and keeps other runs out of it for as long as this lives. Removes it again if it is empty.
/// An object store has no locks, so there it does nothing.
class FolderLock {
 public:
  explicit FolderLock(std::filesystem::path folder);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

 private:
  std::filesystem::path folder_;
  bool made_ = false;
  int descriptor_ = -1;
};

}  // namespace troupe::train
