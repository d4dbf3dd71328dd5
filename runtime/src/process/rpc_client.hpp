#pragma once

#include <optional>
#include <string>
#include <unordered_map>

#include "transport/event_loop.hpp"

namespace troupe::detail {

/// Sends a process's requests to system actors, and waits for the replies. Needs the lock.
class RpcClient {
 public:
  explicit RpcClient(EventLoop& loop) : loop_{loop} {}

  /// Blocks the thread, not just the fiber, for the answer. Throws what the actor refuses with, NotFound if
  /// its node has gone, Timeout and Disconnected.
  template <class Request, Takes<Request> To>
  typename Request::Response ask(To to, Request request, Time deadline = never) {
    loop_.check_connected();
    request.ticket = next_id(last_ticket_);
    loop_.transport().send(to, request);
    return wire::decode<typename Request::Response>(await_reply(request.ticket, to, deadline));
  }

  /// Sends a request that an earlier release ignores and a later one answers at once. Returns nothing if it
  /// was ignored. To find that out, it then sends `old_kind`, a request with only a ticket that every release
  /// answers. Replies come in order, so once that one has come, the first never will.
  template <class Request, Takes<Request> To>
  std::optional<typename Request::Response> ask_if_known(To to, Request request, Kind old_kind) {
    const Ticket ticket = request.ticket = next_id(last_ticket_);
    asked_[ticket] = {.node = to.node};
    loop_.transport().send(to, request);
    try {
      ask_encoded(to, old_kind, wire::encode(Ticket{}));
    } catch (const Error&) {
      asked_.erase(ticket);
      throw;
    }
    const std::optional<Reply> reply = std::move(asked_.extract(ticket).mapped().reply);
    if (!reply) return std::nullopt;
    if (reply->failure) reply->failure->raise();
    return wire::decode<typename Request::Response>(reply->answer);
  }

  /// Whether the head has durable state, upgrades, topics and actors' logs. It is asked once.
  bool has_actor_services();
  /// Throws Unsupported, naming `feature`, if it has not.
  void require_actor_services(std::string_view feature);

  /// Whether the head has a monitor. It is asked once.
  bool has_monitor();

  /// The same as `ask` for a request that is encoded already, with room for its ticket at the start.
  std::string ask_encoded(Address to, Kind kind, std::string request);

  void on(Address from, Reply message);
  void on(Address from, const NodeGone& message);

 private:
  struct Asked {
    NodeId node{};
    std::optional<Reply> reply;
  };

  std::string await_reply(Ticket ticket, Address to, Time deadline);

  EventLoop& loop_;
  std::unordered_map<Ticket, Asked> asked_;
  Ticket last_ticket_{};
  std::optional<bool> has_actor_services_;
  std::optional<bool> has_monitor_;
};

}  // namespace troupe::detail
