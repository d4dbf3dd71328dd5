#pragma once

#include <troupe/datasets/split.hpp>
#include <troupe/train/gang.hpp>

#include "backend.hpp"
#include "zero/host_collective.hpp"

#include <map>
#include <optional>
#include <string>
#include <typeindex>
#include <vector>

namespace troupe::train::detail {

struct GangActor::Opening {
  std::uint8_t device = 0;
  std::size_t rank = 0;
  std::size_t world = 0;
  std::size_t ranks_on_machine = 0;
  std::int64_t timeout_ms = 0;
  bool several_nodes = false;

  MSGPACK_DEFINE(device, rank, world, ranks_on_machine, timeout_ms, several_nodes)
};

/// A gang's data and checkpoints, the same for every rank.
struct GangActor::Assignment {
  datasets::Feeds feeds;
  std::map<std::string, datasets::Position> start;  ///< Of each split dataset.
  std::set<std::string> whole;
  std::string checkpoints;
  std::size_t keep_checkpoints = 1;

  MSGPACK_DEFINE(feeds, start, whole, checkpoints, keep_checkpoints)
};

/// What a rank has from one run to the next.
struct RankState {
  RankState(compute::Device& device, compute::Collective& collective, GangActor::Assignment given);
  RankState(const RankState&) = delete;
  RankState& operator=(const RankState&) = delete;
  /// Ends what was kept, newest first, since it may refer to what is older.
  ~RankState();

  /// Brings `positions` up to date.
  void note_positions();

  GangActor::Assignment assignment;
  HostCollective exchange;
  RankBackend* backend = nullptr;
  std::vector<std::unique_ptr<compute::Collective>> subgroups;
  std::map<std::string, datasets::Position> positions;   ///< Of each split dataset, for this rank.
  std::map<std::string, datasets::BatchReader> readers;  ///< Of this run.
  std::vector<std::pair<std::type_index, std::shared_ptr<void>>> kept;
  bool asked_to_stop = false;
};

}  // namespace troupe::train::detail
