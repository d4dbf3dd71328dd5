#pragma once

#include <filesystem>

namespace troupe::train::hub {

/// The right to write one blob. It is an flock, as Python's is, so it ends when its process does.
class BlobLock {
 public:
  enum class Outcome { Held, Busy, NoLocksHere };

  explicit BlobLock(std::filesystem::path file) : file_{std::move(file)} {}
  BlobLock(const BlobLock&) = delete;
  BlobLock& operator=(const BlobLock&) = delete;
  ~BlobLock() { release(); }

  /// Does not wait. Some network file systems have no locks.
  [[nodiscard]] Outcome try_lock();

 private:
  void release();

  std::filesystem::path file_;
  int descriptor_ = -1;
};

}  // namespace troupe::train::hub
