#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <utility>

#include "core.hpp"

namespace troupe::detail {

/// Decides whether a caller's build and this one agree on a function's types. Needs the lock.
class CallerBuilds {
 public:
  explicit CallerBuilds(Core& core) : core_{core} {}

  /// The function that is called. Null if the call has been refused.
  const Code* accept(Address caller, const RunCall& call);

  void on(Address caller, const DescribeCode& message);
  void on_death(Address caller);

 private:
  Core& core_;
  /// By caller and name, for the functions whose schemas differ: why calls are refused, if they are.
  std::map<std::pair<Address, std::uint64_t>, std::optional<Failure>> verdicts_;
};

}  // namespace troupe::detail
