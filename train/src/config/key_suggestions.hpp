#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace troupe::train {

/// What to tell someone who gave the key `unknown`, such as "did you mean run.steps?". It names a key only if
/// that is in `known`, and `unknown` is a near spelling of it or another trainer's name for it. Otherwise it
/// lists what the section has, or else the sections.
[[nodiscard]] std::string advice_on_key(std::string_view unknown, const std::vector<std::string>& known);

}  // namespace troupe::train
