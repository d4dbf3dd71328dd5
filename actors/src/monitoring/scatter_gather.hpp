#pragma once

#include <functional>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "protocol/environment.hpp"

namespace troupe::detail {

/// Sends one request to many addresses, and passes the replies that arrive in time to a callback.
class ScatterGather {
 public:
  using Replies = std::map<Address, Reply>;

  ScatterGather(Transport& transport, Clock& clock) : transport_{transport}, clock_{clock} {}

  /// `done` is called once, and before this returns if there is nobody to ask.
  template <class To, class Request>
  void ask(const std::vector<To>& everyone, Request request, Duration timeout,
           std::function<void(const Replies&)> done) {
    if (everyone.empty()) {
      done({});
      return;
    }
    request.ticket = next_id(last_ticket_);
    for (const To& one : everyone) transport_.send(one, request);
    const Time deadline = clock_.now() + timeout;
    rounds_[request.ticket] = {{everyone.begin(), everyone.end()}, {}, deadline, std::move(done)};
    clock_.wake_at(deadline);
  }

  void on(Address from, Reply message);
  /// Stops waiting for it.
  void on_gone(Address address);
  void on_time();

 private:
  struct Round {
    std::set<Address> missing;
    Replies replies;
    Time deadline;
    std::function<void(const Replies&)> done;
  };

  void finish_due();

  Transport& transport_;
  Clock& clock_;
  std::map<Ticket, Round> rounds_;
  Ticket last_ticket_{};
};

}  // namespace troupe::detail
