#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "protocol/environment.hpp"
#include "system/posix.hpp"
#include "transport/direct_routes.hpp"

namespace troupe::detail {

struct RingLink;

/// A connection to a node that has said Welcome.
struct NodeConnection {
  Fd socket;
  Welcome welcome;
  std::string unread;  ///< What followed the Welcome.
};

/// Connects to the node at `endpoint`. A driver passes an empty `self`. Throws Disconnected if the node
/// refuses or does not answer.
NodeConnection join_node(const std::string& endpoint, Address self);
/// The same, over a socket that is connected already.
NodeConnection join_node(const std::string& endpoint, Fd socket, Address self);

/// A process's transport: a pair of rings to each process of its node that it talks to, a socket to each
/// busy partner on another node, and a socket to the node for all else. The caller serialises access.
class ProcessTransport final : public Transport {
 public:
  ProcessTransport(NodeConnection connection, Clock& clock);
  ~ProcessTransport() override;

  /// Gives back every descriptor and ring. Only `send`, which then drops its message, may follow.
  void close();
  /// Makes the node see this process go, and drops whatever is sent from now on.
  void hang_up();

  /// Passes on what has arrived, and returns whether there was any. Rings cost no system call, so the
  /// sockets are looked at only on request. Throws Disconnected if the node has gone.
  bool receive(Receiver& receiver, bool check_sockets);
  /// Passes on what this process has sent to itself.
  bool receive_own(Receiver& receiver);
  void on_time() { direct_.on_time(); }

  void flush_rings();
  void flush_socket();
  [[nodiscard]] std::size_t socket_backlog() const { return to_node_.size() + direct_.backlog(); }
  /// Whether the last message took a direct socket, so that the next is likely to come by one.
  [[nodiscard]] bool has_just_sent_direct() const { return sent_direct_; }
  /// Whether something for `process` may still be in this process's own buffers.
  [[nodiscard]] bool holds_back_from(Address process) const;
  /// Whether anything has come from the node since this was last asked.
  bool has_heard_from_node() { return std::exchange(heard_from_node_, false); }
  /// Whether, since this was last asked, a neighbour could not be accepted for want of a descriptor.
  /// `descriptor` then stays readable.
  bool was_short_of_descriptors() { return std::exchange(short_of_descriptors_, false); }
  /// What waits for a direct socket does not count, since the node has a copy.
  [[nodiscard]] bool flushed() const { return to_node_.empty() && unflushed_.empty(); }

  /// Asks the neighbours to make `descriptor` readable when they write. False if they have written.
  bool prepare_to_sleep();
  void wake_up();
  [[nodiscard]] int descriptor() const { return poller_.get(); }

  /// Drops the route to a process that has ended.
  void forget(Address process) { routes_.erase(process); }

 private:
  void transmit(const Frame& frame) override;
  RingLink* route_to(Address process);
  RingLink* dial(Address process);
  RingLink& adopt(std::unique_ptr<RingLink> link);
  void check(RingLink& link);
  /// Returns whether a link may have closed.
  bool poll_sockets();
  void accept_links();
  void retry_after_fd_shortage();
  void remove_closed();
  void control(int operation, const Fd& socket, void* tag, unsigned events);

  std::string folder_;
  Fd poller_;
  Fd listener_;
  Fd node_;
  std::string to_node_;
  std::string from_node_;
  std::vector<char> read_buffer_;  ///< Not on the stack: any thread of a host program may receive.
  bool hung_up_ = false;
  bool heard_from_node_ = false;
  bool node_full_ = false;
  bool node_closed_ = false;
  std::string to_self_;
  std::string from_self_;
  std::vector<std::unique_ptr<RingLink>> links_;
  std::vector<RingLink*> unflushed_;
  std::unordered_map<Address, RingLink*> routes_;  ///< Null: through the node.
  DirectRoutes direct_;
  bool sent_direct_ = false;
  bool asleep_ = false;
  bool short_of_descriptors_ = false;
  Time shortage_began_;
  Time shortage_seen_;
};

}  // namespace troupe::detail
