#include "inference/request_rules.hpp"

#include "tokenizer/unicode.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace troupe::train {
namespace {

void check_stop_strings(const std::vector<std::string>& strings) {
  if (strings.size() > most_stop_strings) {
    throw InvalidArgument{
        fmt::format("there are {} stop strings; the limit is {}", strings.size(), most_stop_strings)};
  }
  for (const std::string& stop : strings) {
    if (stop.empty() || stop.size() > most_stop_string_bytes) {
      throw InvalidArgument{fmt::format("a stop string has {} bytes; it must have from 1 to {}", stop.size(),
                                        most_stop_string_bytes)};
    }
    if (find_invalid_utf8(stop) != std::string::npos) throw InvalidArgument{"a stop string is not UTF-8"};
  }
}

}  // namespace

void RequestRules::check(const GenerationRequest& request, std::string_view name) const {
  if (request.prompt.empty())
    throw InvalidArgument{fmt::format("{} is empty; it needs at least one token", name)};
  const std::size_t length = request.prompt.size() + (request.past_context ? 0 : request.resumed.size());
  if (length > context)
    throw InvalidArgument{
        fmt::format("{} has {} tokens, and the model's context is {}", name, length, context)};
  for (const auto* tokens : {&request.prompt, &request.resumed}) {
    for (const std::int32_t token : *tokens) {
      if (token >= 0 && static_cast<std::size_t>(token) < vocabulary) continue;
      throw InvalidArgument{
          fmt::format("{}'s token {} is outside the model's vocabulary of {}", name, token, vocabulary)};
    }
  }
  check_settings(request);
}

void RequestRules::check_settings(const GenerationRequest& request) const {
  if (!std::isfinite(request.temperature) || request.temperature < 0) {
    throw InvalidArgument{
        fmt::format("the temperature is {}; it must be finite, and at least 0", request.temperature)};
  }
  if (std::isnan(request.top_p) || request.top_p <= 0 || request.top_p > 1)
    throw InvalidArgument{fmt::format("top-p is {}; it must be above 0, and at most 1", request.top_p)};
  if (request.alternatives > most_alternatives) {
    throw InvalidArgument{fmt::format("{} alternatives are asked for each token; the limit is {}",
                                      request.alternatives, most_alternatives)};
  }
  check_stop_strings(request.stop);
  if (!request.stop.empty() && !tokenizer)
    throw InvalidArgument{"a stop string needs a tokenizer.json, and the model has none"};
  static_cast<void>(adapter_number(request.adapter));
}

std::uint32_t RequestRules::adapter_number(const std::string& name) const {
  if (name.empty()) return 0;
  const auto found = std::ranges::find(adapters, name);
  if (found == adapters.end()) {
    throw InvalidArgument{fmt::format("there is no adapter \"{:.200}\"; the model has {}", name,
                                      adapters.empty() ? "none" : fmt::to_string(fmt::join(adapters, ", ")))};
  }
  return static_cast<std::uint32_t>(found - adapters.begin()) + 1;
}

}  // namespace troupe::train
