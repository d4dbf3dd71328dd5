#pragma once

#include <map>
#include <memory>
#include <string>

#include "protocol/environment.hpp"
#include "system/posix.hpp"

namespace troupe::detail {

struct RingLink;

/// Rings between one system actor and the workers of its node, which save two threads' wake-ups on each round
/// trip. A message on a ring can overtake an earlier one that goes through the router, so the actor must
/// not depend on their order. For one thread.
class WorkerRings {
 public:
  /// `folder` has the node's sockets.
  WorkerRings(Address self, std::string folder, const EventFd& wakeup);
  WorkerRings(const WorkerRings&) = delete;
  WorkerRings& operator=(const WorkerRings&) = delete;
  ~WorkerRings();

  /// False if the frame has to go through the router. A worker that gets one answers by the ring too.
  bool send(const Frame& frame);
  /// Sleeps until a worker writes, `wakeup` is notified or it is `deadline`.
  void wait(Time deadline);
  void receive(Receiver& receiver);

 private:
  RingLink* link_to(Address worker);
  void watch(int descriptor, RingLink* link);

  Address self_;
  std::string folder_;
  const EventFd& wakeup_;
  Fd poller_;
  std::map<Address, std::unique_ptr<RingLink>> links_;
};

}  // namespace troupe::detail
