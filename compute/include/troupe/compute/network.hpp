#pragma once

#include <troupe/compute/collective.hpp>

#include <chrono>
#include <memory>
#include <span>
#include <string>

namespace troupe::compute {

class Mesh;

/// One rank's place in a group that exchanges the tensors of CPU devices over TCP, through Gloo.
///
/// NETWORK-1 (same bits): it adds in the order that a SharedMemoryGroup does, so both give the same sums.
/// NETWORK-2 (bounded): a rank that dies is named at once, and one that is silent after the timeout.
class NetworkSeat {
 public:
  /// Listens on `host`, an IPv4 address or name of this machine, until the other ranks have connected.
  NetworkSeat(const std::string& host, Rank rank, WorldSize world, std::chrono::milliseconds timeout);
  NetworkSeat(const NetworkSeat&) = delete;
  NetworkSeat& operator=(const NetworkSeat&) = delete;
  ~NetworkSeat();

  /// Bytes that this rank must pass to all the others, by any means.
  [[nodiscard]] const std::string& introduction() const { return introduction_; }

  /// Takes every rank's introduction, in rank order, and waits for all to connect. Call it once. Throws
  /// PeerLost, naming the rank, if one has not within the timeout, or a minute if that is less.
  [[nodiscard]] std::unique_ptr<Collective> join(std::span<const std::string> introductions);

 private:
  std::unique_ptr<Mesh> mesh_;
  std::string introduction_;
};

/// The name of the network interface that has the address of `host`. Throws NotFound if none has.
[[nodiscard]] std::string interface_of(const std::string& host);

}  // namespace troupe::compute
