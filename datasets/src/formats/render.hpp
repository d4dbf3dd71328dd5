#pragma once

#include <string>
#include <string_view>

namespace troupe::datasets {

void append_json_string(std::string& json, std::string_view text);
/// The string and its colon.
void append_json_key(std::string& json, std::string_view key);

}  // namespace troupe::datasets
