#pragma once

#include <functional>
#include <string>

#include "system/posix.hpp"

namespace troupe::detail {

/// A file that reserves up to 256 KiB of disk space, so that small writes beside it still succeed when the
/// disk is full. For one thread at a time.
class DiskReserve {
 public:
  explicit DiskReserve(const std::string& path);

  /// Runs `change`. If that throws Error, frees the room and runs it once more, passing on what it throws.
  void write(const std::function<void()>& change);

 private:
  void refill() const;

  Fd file_;
};

}  // namespace troupe::detail
