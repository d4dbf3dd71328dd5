#pragma once

// What `troupe list` prints with `--json`.

#include <troupe/actors/monitoring.hpp>

#include "cluster/json.hpp"

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::cli {

/// These headers of a listing's answer have the other two fields of a Listing.
inline constexpr const char* left_out_header = "Troupe-Left-Out";
inline constexpr const char* silent_nodes_header = "Troupe-Silent-Nodes";

struct ListFilter {
  bool all = false;  ///< Also dead actors, and calls that are not running. A `state` implies it.
  std::optional<std::string> job;    ///< A job's id, or the name of a program.
  std::optional<std::string> state;  ///< Several have commas between them.
  std::optional<std::string> name;   ///< A glob. An actor's type counts too.
  std::optional<std::string> actor;  ///< An id.
  std::optional<NodeId> node;
  std::optional<std::uint64_t> limit;  ///< The most calls of each state.
};

struct Listing {
  Json items = Json::array();
  std::uint64_t left_out = 0;
  std::vector<NodeId> silent_nodes;
};

/// Of nodes, workers, actors, tasks or objects. Throws NotFound for any other kind, and InvalidArgument for a
/// filter that the kind does not have.
[[nodiscard]] Listing list_report(const Context& context, std::string_view kind, const ListFilter& filter);

[[nodiscard]] Json actor_report(const Context& context, const ActorRecord& actor);

[[nodiscard]] std::string_view name_of(ActorInfo::State state);

}  // namespace troupe::cli
