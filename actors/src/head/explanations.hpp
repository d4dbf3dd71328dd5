#pragma once

// Why a request waits or cannot be met, in words for the user.

#include <string>
#include <vector>

#include "head/ledger.hpp"

namespace troupe::detail {

Amounts total_of(const Group& group);
std::string describe(const Group& group);
std::string why_group_never_fits(const Group& group, const std::vector<Site>& nodes);

/// These give whole sentences.
std::string holders_of(const Ledger& ledger, const Demand& demand);
std::string why_waiting(const Ledger& ledger, const Demand& demand);
std::string why_waiting(const Ledger& ledger, const Group& group);

}  // namespace troupe::detail
