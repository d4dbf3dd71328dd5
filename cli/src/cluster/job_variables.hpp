#pragma once

#include "processes.hpp"

#include <set>
#include <string>

namespace troupe::cli {

struct ExpandedVariables {
  Environment values;
  std::set<std::string> unknown;  ///< Each has been replaced by nothing.
};

/// Replaces each `${NAME}` in the values of `given`. It stands for another of `given`, or else for one of
/// `inherited`. So `PATH=${PATH}:bin` extends the inherited one. Throws InvalidArgument for a cycle, and
/// LimitExceeded for a value that grows past 128 KiB.
[[nodiscard]] ExpandedVariables expand_variables(const Environment& given, const Environment& inherited);

}  // namespace troupe::cli
