#pragma once

#include <nlohmann/json.hpp>

#include <cstddef>
#include <string>

namespace troupe::train {

/// JSON whose objects keep their keys in the order given, as a model reads them.
using OrderedJson = nlohmann::ordered_json;

/// As the `tojson` filter of a chat template writes it, which is Python's `json.dumps` without escapes for
/// characters past ASCII. With an `indent` of 0, it is one line.
[[nodiscard]] std::string python_json(const OrderedJson& value, std::size_t indent = 0);

}  // namespace troupe::train
