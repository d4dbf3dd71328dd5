#pragma once

#include "job.hpp"

#include <nlohmann/json.hpp>

#include <string>

namespace troupe::cli {

using Json = nlohmann::json;

/// With U+FFFD for whatever is not UTF-8.
[[nodiscard]] inline std::string json_text(const Json& value, int indent = -1) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

/// Ray's JobDetails.
[[nodiscard]] Json details_of(const Job& job);

}  // namespace troupe::cli
