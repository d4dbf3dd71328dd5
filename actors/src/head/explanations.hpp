#pragma once

// Why a request waits or cannot be met, in words for the user.

#include <map>
#include <span>
#include <string>

#include "head/room.hpp"

namespace troupe::detail {

Amounts total_of(const Group& group);
std::string describe(const Group& group);

/// These two require a request that would not fit even on empty nodes.
std::string why_infeasible(const Ledger& ledger, const Demand& demand);
std::string why_not_reserved(const Ledger& ledger, const Group& group);

/// Says why requests wait, in whole sentences. It is valid only while the ledger and the queue do not change.
class WaitExplainer {
 public:
  struct Holders {
    std::string text;
    bool are_all_jobs = false;
  };

  WaitExplainer(const Ledger& ledger, std::span<const Claim> claims) : ledger_{ledger}, claims_{claims} {}

  std::string why_waiting(const WaitingRequest& request);

 private:
  const Ledger& ledger_;
  std::span<const Claim> claims_;
  std::map<const WaitLine*, Holders> holders_;  ///< The same for all of a line's requests.
};

}  // namespace troupe::detail
