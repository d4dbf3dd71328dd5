#pragma once

#include <map>
#include <span>
#include <string>

#include "head/room.hpp"
#include "protocol/environment.hpp"

namespace troupe::detail {

/// Tells programs why their requests wait.
///
/// WARN-1 (summed up): the requests that one process makes for one function or class get one warning in each
/// `warn_after`, which counts them.
class WaitWarnings {
 public:
  WaitWarnings(Transport& transport, Clock& clock) : transport_{transport}, clock_{clock} {}

  /// Makes `request` due for a warning at `time`.
  void expect(WaitingRequest& request, Time time);
  /// Cheap unless a warning is due. Asks the clock to be woken for the next.
  void send_due(WaitQueue& queue, const Ledger& ledger, std::span<const Claim> claims);

  void persist(Snapshot& snapshot);

 private:
  struct Topic {
    Address from;
    JobId job;
    std::string what;
    bool infeasible = false;
    PoolId busy_pool{};  ///< A pool with leases may drop its warning, so it gets its own.

    auto operator<=>(const Topic&) const = default;
  };
  struct Summary {
    Time quiet_until;
    const WaitingRequest* subject = nullptr;  ///< These two: only while warnings are being sent.
    std::vector<PoolId> pools;
  };

  void send(Summary& summary, const Ledger& ledger, std::span<const Claim> claims);

  Transport& transport_;
  Clock& clock_;
  std::map<Topic, Summary> topics_;
  Time next_due_ = never;
  Time next_scan_{};
};

}  // namespace troupe::detail
