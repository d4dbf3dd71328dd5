#pragma once

#include <optional>
#include <string>
#include <unordered_map>

#include "transport/event_loop.hpp"

namespace troupe::detail {

/// A process's questions to system actors, and their answers. Needs the lock.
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

  /// The same for a question that is encoded already, with room for its ticket at the start.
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
};

}  // namespace troupe::detail
