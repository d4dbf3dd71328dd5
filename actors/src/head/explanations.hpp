#pragma once

// Why a request waits or cannot be met, in words for the user.

#include <span>
#include <string>

#include "head/room.hpp"

namespace troupe::detail {

Amounts total_of(const Group& group);
std::string describe(const Group& group);

/// These two require a request that would not fit even on empty nodes.
std::string why_infeasible(const Ledger& ledger, const Demand& demand);
std::string why_not_reserved(const Ledger& ledger, const Group& group);

/// In whole sentences.
std::string why_waiting(const Ledger& ledger, const WaitingRequest& request, std::span<const Claim> claims);

}  // namespace troupe::detail
