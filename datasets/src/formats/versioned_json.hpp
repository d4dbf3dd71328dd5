#pragma once

#include <troupe/runtime/error.hpp>

#include "columns.hpp"
#include "storage/file_system.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>

namespace troupe::datasets {

template <class Value>
void write_versioned_json(const std::string& path, int version, const Value& value) {
  nlohmann::json json = value;
  json["version"] = version;
  replace_file(path, json.dump(1) + '\n');
}

/// Throws InvalidData for a damaged file, and Unsupported for one of a later version.
template <class Value>
Value read_versioned_json(const std::string& path, int version) try {
  constexpr std::int64_t most_bytes = std::int64_t{256} << 20U;
  const std::int64_t size = must(open_input(path)->GetSize(), path);
  if (size > most_bytes) throw LimitExceeded{path + " is past the limit of 256 MiB"};
  const auto json = nlohmann::json::parse(first_bytes(path, size));
  const nlohmann::json& own = json.at("version");
  if (own.is_number_unsigned() && own.get<std::uint64_t>() > static_cast<std::uint64_t>(version))
    throw Unsupported{
        fmt::format("{} has version {}, and this Troupe reads up to {}", path, own.dump(), version)};
  // Every number in these files is a count, and `get` would cast any other without a check.
  const auto is_no_count = [](const nlohmann::json& value) {
    return value.is_number() && !value.is_number_unsigned();
  };
  if (!own.is_number() || std::any_of(json.begin(), json.end(), is_no_count))
    throw InvalidData{path + " is damaged: its version or a count is not a whole number"};
  return json.get<Value>();
} catch (const nlohmann::json::exception& error) {
  throw InvalidData{fmt::format("{} is damaged: {}", path, error.what())};
}

}  // namespace troupe::datasets
