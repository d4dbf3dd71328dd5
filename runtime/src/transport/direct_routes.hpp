#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "protocol/environment.hpp"
#include "system/posix.hpp"

namespace troupe::detail {

/// Decides which processes on other nodes this one has a connection of its own to. It offers one to a worker
/// that it calls often, and ends one that breaks, stalls or is idle. All that a process sends to its node
/// and gets from it passes through here. The caller serialises access.
///
/// DIRECT-5 (nothing after death): a connection is closed before ProcessGone or NodeGone is passed on.
/// DIRECT-6 (few): a process has at most `max_routes`, and none that is idle.
class DirectRoutes {
 public:
  static constexpr std::size_t max_routes = 64;
  static constexpr int busy_calls = 64;  ///< Within a second.

  /// Timeouts count ticks and not time, so they do not expire while this process is suspended.
  static constexpr std::chrono::milliseconds tick{25};
  static constexpr int ticks_to_open = 200;
  static constexpr int ticks_to_stall = 20;
  static constexpr int ticks_to_idle = 80;

  /// `to_node` holds all that this process is about to write to its node. Sockets are added to `poller`.
  DirectRoutes(Address self, std::string folder, std::string& to_node, const Fd& poller, Clock& clock);
  DirectRoutes(const DirectRoutes&) = delete;
  DirectRoutes& operator=(const DirectRoutes&) = delete;
  ~DirectRoutes();

  /// Closes every socket, for a process that has left its node.
  void close();

  /// Takes a frame that no ring can carry. Returns whether it went to a direct socket.
  bool send(const Frame& frame);
  [[nodiscard]] std::size_t backlog() const;
  void flush();

  /// Takes a frame from the node, and returns whether it is to be passed on.
  [[nodiscard]] bool admit(const Frame& frame);
  /// Takes a tag that the poller has reported, and returns whether it is one of these sockets'.
  bool notice(const void* tag);
  /// Passes on what has arrived at the sockets that were noticed, and returns whether there was any.
  bool receive(Receiver& receiver, std::span<char> chunk);
  void on_time();

  void on(Address from, const OfferDirect& message);
  void on(Address from, const AcceptDirect& message);
  void on(Address from, const EndDirect& message);
  void on(Address from, const ProcessGone& message);
  void on(Address from, const NodeGone& message);

 private:
  struct Route;

  /// How often this process calls one worker.
  struct Callee {
    int calls = 0;
    Time counted_since;
    int failures = 0;
    Time next_offer;
  };

  template <class Message, Takes<Message> To>
  void post(To to, const Message& message);
  Route* find(Address peer);
  void count_call(Address worker);
  Route* add_route(Address peer, DirectId id);
  void postpone_offers(Address worker);
  void end(Route& route);
  void drop(const Route& route);
  void read(Route& route, std::span<char> chunk);
  std::optional<Frame> next_frame(Route& route, std::string_view& rest);
  void check_timeouts(Route& route);

  Address self_;
  std::string folder_;
  std::string& to_node_;
  const Fd& poller_;
  Clock& clock_;
  std::vector<std::unique_ptr<Route>> routes_;
  std::unordered_map<Address, Callee> callees_;
  std::uint64_t last_serial_ = 0;
  Time next_tick_ = never;
};

}  // namespace troupe::detail
