#pragma once

#include <troupe/compute/collective.hpp>

#include <chrono>
#include <memory>
#include <string>

namespace troupe::compute {

/// Memory through which one user's processes on one machine exchange the tensors of CPU devices.
/// It has no name in any file system, and the kernel frees it when its last user ends, however that ends.
///
/// One process makes the group and keeps it until every rank has joined.
class SharedMemoryGroup {
 public:
  explicit SharedMemoryGroup(WorldSize world);
  SharedMemoryGroup(const SharedMemoryGroup&) = delete;
  SharedMemoryGroup& operator=(const SharedMemoryGroup&) = delete;
  ~SharedMemoryGroup();

  /// What to send to the ranks.
  [[nodiscard]] const std::string& address() const { return address_; }

  /// Takes one rank's place, without waiting for the others. Operations are done when they return, and
  /// each waits at most `timeout` for a rank that is alive. Destroying the result leaves the group.
  ///
  /// Throws PeerLost if the group is gone or on another machine, and AlreadyExists if the rank is taken.
  [[nodiscard]] static std::unique_ptr<Collective> join(const std::string& address, Rank rank,
                                                        std::chrono::milliseconds timeout);

 private:
  int descriptor_ = -1;
  std::string address_;
};

}  // namespace troupe::compute
