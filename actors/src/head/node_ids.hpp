#pragma once

#include <troupe/runtime/ids.hpp>

#include <mutex>
#include <string>

#include "system/posix.hpp"

namespace troupe::detail {

/// Hands out the ids of nodes that join a standalone cluster. Callable from any thread.
///
/// NODE-1 (never reused): an id is on disk before it is handed out, so every head on the same state folder
/// hands out higher ones. The file is rewritten in place, which needs no room on the disk.
class NodeIds {
 public:
  /// Opens or makes the file `node-ids`. Throws InvalidData if it is damaged or from a later release.
  explicit NodeIds(const std::string& state_folder);

  /// Throws if the id cannot be stored.
  NodeId next();

 private:
  [[nodiscard]] NodeId read_last() const;
  void write_last(NodeId id) const;

  std::string path_;
  Fd file_;
  std::mutex mutex_;
};

}  // namespace troupe::detail
