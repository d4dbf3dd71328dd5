#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

#include "protocol/direct_messages.hpp"
#include "system/posix.hpp"

namespace troupe::detail {

/// A node's part in the direct connections of its processes. It passes each socket to the process that awaits
/// it, and shares the memory in which that process keeps its unacknowledged frames. Callable from any thread.
class DirectConnections {
 public:
  /// Must not block. It is answered by `hand_over` if it works, and otherwise not at all.
  using Dial = std::function<void(NodeId peer, const std::string& endpoint, DirectId id)>;

  /// `folder` holds the sockets of this node's processes.
  DirectConnections(std::string folder, Dial dial) : folder_{std::move(folder)}, dial_{std::move(dial)} {}

  /// `endpoint` is that of the peer's node, or empty if that node takes no direct connection.
  void expect(Address process, const AwaitDirect& message, const std::string& endpoint);
  /// Closes the socket if no process awaits it from `peer`. `key` is empty if it is not to be encrypted. May
  /// block for a moment.
  void hand_over(NodeId peer, DirectId id, const Fd& socket, std::string_view key);
  void close(DirectId id);
  /// Forgets a process that has ended, and returns the frames that its peers may lack. See DIRECT-2.
  [[nodiscard]] std::string take_last_frames(Address process);

 private:
  struct End {
    Address process;
    Address peer;
    Mapping kept;  ///< Empty until the socket has come.
  };

  std::string folder_;
  Dial dial_;
  std::mutex mutex_;
  std::map<DirectId, End> ends_;
};

}  // namespace troupe::detail
