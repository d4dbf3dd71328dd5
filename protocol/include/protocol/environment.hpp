#pragma once

// The interfaces through which control logic sees time and the network. Sockets and timers implement them in
// production, and a test can supply its own.

#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "protocol/frame.hpp"

namespace troupe::detail {

class Clock {
 public:
  virtual ~Clock() = default;
  [[nodiscard]] virtual Time now() const = 0;
  /// A cheaper `now`. While messages are handled, it may be the time at which their batch was taken in.
  [[nodiscard]] virtual Time recent() const { return now(); }
  /// A coarse clock for very frequent events. It may lag by one kernel tick, which is at most 10 ms.
  [[nodiscard]] virtual Time roughly_now() { return now(); }
  /// Schedules a call of the receiver's `on_time` for `time`, or earlier. That call cancels all the wake-ups
  /// that were scheduled, so `on_time` must schedule again those that it still needs.
  virtual void wake_at(Time time) = 0;

  /// Returns whether `time` has come. If it has not, schedules a wake-up for it.
  bool reached(Time time) {
    if (now() >= time) return true;
    wake_at(time);
    return false;
  }
};

/// Sends messages from one address. It never blocks, and never delivers from within `send`.
class Transport {
 public:
  explicit Transport(Address self) : self_{self} {}
  virtual ~Transport() = default;

  [[nodiscard]] Address self() const { return self_; }

  template <class Message, Takes<Message> To>
  void send(To to, const Message& message) {
    scratch_.clear();
    wire::put(scratch_, message);
    transmit({self_, to, kind_of<Message>, scratch_.bytes()});
  }
  /// For a message whose type has been checked already.
  void send_encoded(Address to, Kind kind, std::string_view body) { transmit({self_, to, kind, body}); }

  template <class Request>
  void answer(Address to, const Request& request, const typename Request::Response& answer) {
    send(to, Reply{.ticket = request.ticket, .answer = wire::encode(answer)});
  }
  void refuse(Address to, Ticket ticket, Failure failure) {
    send(to, Reply{.ticket = ticket, .failure = std::move(failure)});
  }

 private:
  virtual void transmit(const Frame& frame) = 0;

  Address self_;
  wire::Output scratch_;
};

/// Logic that is driven by messages and by time, one call at a time.
class Receiver {
 public:
  virtual ~Receiver() = default;
  virtual void on_frame(const Frame& frame) = 0;
  virtual void on_time() {}
};

/// Subscribes one receiver to the deaths of processes, like Erlang's monitors.
class Watcher {
 public:
  explicit Watcher(Transport& transport) : transport_{transport} {}

  void watch(Address process) {
    if (process == last_) return;
    last_ = process;
    if (process.is_process() && process != transport_.self() && watched_.insert(process).second) {
      transport_.send(node_at(process.node), Watch{process});
    }
  }

  /// The watched processes whose end `frame` reports, alone or with their node.
  std::vector<ProcessGone> deaths_in(const Frame& frame);

  template <class Snapshot>
  void persist(Snapshot& snapshot) {
    snapshot(watched_);
  }

 private:
  Transport& transport_;
  std::unordered_set<Address> watched_;
  Address last_;
};

}  // namespace troupe::detail
