#pragma once

// Simulated time, chance and connections. Every choice comes from one seed, so a run can be replayed.

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <random>
#include <string>
#include <string_view>

#include "protocol/address.hpp"

namespace troupe::detail::simulation {

using namespace std::chrono_literals;

using Event = std::function<void()>;

/// Something that events happen to: a node's process, a worker or a driver. Events for one that has died
/// are dropped, and those for one that is paused wait, in order.
class Party {
 public:
  virtual ~Party() = default;
  [[nodiscard]] virtual bool is_paused(Time now) const { return now < frozen_until; }

  bool alive = true;
  Time frozen_until;
  std::deque<Event> backlog;
};

/// Keeps the events sent along it in order.
struct Lane {
  Time last_arrival;
};

class Scheduler {
 public:
  explicit Scheduler(std::uint64_t seed)
      : random_{seed}, slow_one_in_{std::array{20U, 200U, 2000U}.at(below(3))} {}

  [[nodiscard]] Time now() const { return now_; }

  std::uint64_t draw() { return random_(); }
  std::size_t below(std::size_t bound) { return draw() % bound; }
  bool one_in(std::size_t count) { return below(count) == 0; }
  Duration up_to(Duration most) {
    return Duration{static_cast<Duration::rep>(below(static_cast<std::size_t>(most.count())))};
  }

  void at(Time time, Party& party, Event event);
  /// After a delay that is mostly microseconds, and now and then a large part of a second.
  void send(Lane& lane, Party& party, Event event);
  void freeze(Party& party, Duration span);
  /// Runs the next event. False if there is none.
  bool step();

 private:
  std::mt19937_64 random_;
  unsigned slow_one_in_;
  Time now_{1h};
  std::multimap<Time, std::pair<Party*, Event>> events_;
};

/// A stream of bytes each way between two parties, as a socket is.
class Wire {
 public:
  struct End {
    Party* party = nullptr;
    std::function<void(std::string_view)> on_data;
    Event on_closed;
    Lane inward;
    bool closed = false;
  };

  explicit Wire(Scheduler& scheduler) : scheduler_{scheduler} {}

  void write(std::size_t side, std::string_view bytes);
  /// The other side hears of it after what was written.
  void close(std::size_t side);
  /// Holds up whatever is written for the next `span`.
  void stall(Duration span);
  /// Loses what is on its way. Each side finds out in its own time, within `span`.
  void sever(Duration span);
  [[nodiscard]] bool is_open() const { return !severed_ && !ends[0].closed && !ends[1].closed; }

  std::array<End, 2> ends;

 private:
  static Event closing_of(End& end);

  Scheduler& scheduler_;
  bool severed_ = false;
};

}  // namespace troupe::detail::simulation
