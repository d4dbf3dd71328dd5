#pragma once

#include <cstdint>
#include <string>
#include <vector>

struct Dwfl;

namespace troupe::cli {

/// The functions at an address, such as "Shard::put at main.cpp:12", with those that were inlined first.
[[nodiscard]] std::vector<std::string> frames_at(Dwfl* session, std::uint64_t address);

}  // namespace troupe::cli
