#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "caller/object.hpp"
#include "hosting/code_table.hpp"
#include "protocol/environment.hpp"

namespace troupe::detail {

struct TimerId {
  ObjectId actor;
  std::uint64_t serial = 0;

  auto operator<=>(const TimerId&) const = default;
};

/// The timers of a worker's actors. A timer that has fired does not fire again until its call has run. Needs
/// the lock.
class ActorTimers {
 public:
  struct Entry {
    const Code* method = nullptr;
    std::vector<Input> inputs;
    std::optional<Duration> period;
    Time due;
    bool is_of_start_hook = false;
  };

  explicit ActorTimers(Clock& clock) : clock_{clock} {}

  TimerId add(ObjectId actor, Entry entry);
  void cancel(TimerId id);
  void cancel_all(ObjectId actor);
  void cancel_those_of_start_hook(ObjectId actor);
  /// Null once it has been cancelled, or has had its only call.
  [[nodiscard]] const Entry* find(TimerId id) const;

  /// The next timer that is due. If none is, it asks the clock for the next one's time.
  std::optional<TimerId> take_due();
  /// Its call has ended. A periodic timer is set for the next period that has not passed.
  void on_call_ended(TimerId id);

 private:
  Clock& clock_;
  std::map<TimerId, Entry> entries_;
  std::set<std::pair<Time, TimerId>> schedule_;
  std::uint64_t last_serial_ = 0;
};

}  // namespace troupe::detail
