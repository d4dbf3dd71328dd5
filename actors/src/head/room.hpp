#pragma once

// The room that a waiting request may use now and may count on soon, as pure functions of the ledger.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "head/wait_queue.hpp"

namespace troupe::detail {

/// Room that a waiting request is gathering, which the requests after it may not take.
struct Claim {
  Sequence request = 0;  ///< Its arrival.
  std::string what;
  std::optional<ObjectId> group;
  std::size_t site = 0;
  Amounts need;
  std::vector<GpuShare> gpus;
  std::vector<Address> exempt;  ///< Workers whose requests may take it all the same.
};

/// Whether the request's own pool holds `lease`.
[[nodiscard]] bool is_own(const Lease& lease, const WaitingRequest& request);
/// Whether the worker of a blocked lease could take the tasks of `request`, which asks for `demand`.
[[nodiscard]] bool is_lendable(const Lease& lease, const WaitingRequest& request, const Demand& demand);

/// The nodes, or the bundles of `group`, where the CPUs of blocked leases are free. Those of a lease whose
/// worker could itself take the tasks of `request` are not. `request` may be null.
[[nodiscard]] std::vector<Site> room_now(const Ledger& ledger, const std::optional<ObjectId>& group,
                                         const WaitingRequest* request);
/// Takes from `sites` what the claims keep from the process `from`.
void set_aside(std::vector<Site>& sites, const std::optional<ObjectId>& group, Address from,
               std::span<const Claim> claims);

struct Forecast {
  std::vector<Site> sites;
  std::vector<LeaseId> blocked;  ///< The blocked leases whose GPUs, memory or custom resources it counts on.
  Time expires = never;          ///< When the first lease that it counts on will be overdue.
};

/// The sites as they will be when the running tasks have ended. It does not count on actors, on the leases of
/// the request's own pool, or on a lease that was recalled `recall_timeout` ago. `request` may be null.
[[nodiscard]] Forecast room_soon(const Ledger& ledger, const std::optional<ObjectId>& group,
                                 const WaitingRequest* request, Time now, Duration recall_timeout);

/// Whether a request in a line with this key, and with these needs, would fit.
[[nodiscard]] bool fits(const LineKey& key, std::span<const Amounts> needs, const std::vector<Site>& sites);

/// Whether more of a resource that `held` has would help `demand` to fit at `site`.
[[nodiscard]] bool is_short_of(const Site& site, const Demand& demand, const Amounts& held);

/// Where a request in a line should gather room. It stays where it last did so while that can still work.
[[nodiscard]] std::optional<std::vector<RunOn>> plan_claim(const WaitingRequest& request,
                                                           const Demand& demand,
                                                           const std::vector<Site>& sites);

/// The claims for `request.claimed`, which fits `forecast`. If they count on blocked tasks, which may be
/// waiting for others, they leave the CPUs free, and exempt the calls that those tasks make.
[[nodiscard]] std::vector<Claim> claims_for(const Ledger& ledger, const WaitingRequest& request,
                                            Forecast forecast);
[[nodiscard]] std::vector<Claim> claims_at(const WaitingRequest& request, const std::vector<Address>& exempt);

/// The workers of `leases`, and those that run calls made by them, at any depth.
[[nodiscard]] std::vector<Address> workers_below(const Ledger& ledger, std::span<const LeaseId> leases);

/// The blocked leases whose children would fit nowhere if an actor or a group took `plan` for good.
[[nodiscard]] std::vector<LeaseId> stranded_parents(const Ledger& ledger, const WaitQueue& queue,
                                                    const WaitingRequest& request,
                                                    std::span<const RunOn> plan, Time now);

}  // namespace troupe::detail
