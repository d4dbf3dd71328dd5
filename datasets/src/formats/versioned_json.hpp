#pragma once

#include <troupe/runtime/error.hpp>

#include "columns.hpp"
#include "storage/file_system.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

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
  if (const int own = json.at("version"); own > version)
    throw Unsupported{fmt::format("{} has version {}, and this Troupe reads up to {}", path, own, version)};
  return json.get<Value>();
} catch (const nlohmann::json::exception& error) {
  throw InvalidData{fmt::format("{} is damaged: {}", path, error.what())};
}

}  // namespace troupe::datasets
