#pragma once

#include <optional>
#include <string>
#include <unordered_map>

#include "transport/event_loop.hpp"

namespace troupe::detail {

/// Sends a process's requests to system actors, and waits for the replies. Needs the lock.
class Questions {
 public:
  explicit Questions(EventLoop& loop) : loop_{loop} {}

  /// Blocks the thread, not just the fiber, for the answer. Throws what the actor refuses with, NotFound if
  /// its node has gone, Timeout and Disconnected.
  template <class Question, Takes<Question> To>
  typename Question::Answer ask(To to, Question question, Time deadline = never) {
    loop_.check_connected();
    question.ticket = next_id(last_ticket_);
    loop_.transport().send(to, question);
    return wire::decode<typename Question::Answer>(await_reply(question.ticket, to, deadline));
  }

  /// Sends a request that an earlier release ignores and a later one answers at once. Returns nothing if it
  /// was ignored. To find that out, it then sends `old_kind`, a request with only a ticket that every release
  /// answers. Replies come in order, so once that one has come, the first never will.
  template <class Question, Takes<Question> To>
  std::optional<typename Question::Answer> ask_if_known(To to, Question question, Kind old_kind) {
    const Ticket ticket = question.ticket = next_id(last_ticket_);
    asked_[ticket] = {.node = to.node};
    loop_.transport().send(to, question);
    try {
      ask_encoded(to, old_kind, wire::encode(Ticket{}));
    } catch (const Error&) {
      asked_.erase(ticket);
      throw;
    }
    const std::optional<Reply> reply = std::move(asked_.extract(ticket).mapped().reply);
    if (!reply) return std::nullopt;
    if (reply->failure) reply->failure->raise();
    return wire::decode<typename Question::Answer>(reply->answer);
  }

  /// Whether the head has durable state, upgrades, topics and actors' logs. It is asked once.
  bool has_actor_services();
  /// Throws Unsupported, naming `feature`, if it has not.
  void require_actor_services(std::string_view feature);

  /// Whether the head has a monitor. It is asked once.
  bool has_monitor();

  /// The same as `ask` for a question that is encoded already, with room for its ticket at the start.
  std::string ask_encoded(Address to, Kind kind, std::string question);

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
