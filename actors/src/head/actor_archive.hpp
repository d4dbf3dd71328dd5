#pragma once

#include <memory>
#include <string>
#include <vector>

#include "protocol/actor_messages.hpp"

namespace troupe::detail {

/// All that is needed to construct a detached actor again, without its creator.
struct ArchivedActor {
  ActorSpec spec;
  std::vector<std::string> arguments;
  Program program;
  Settings settings;
  std::uint64_t memory_limit = 0;  ///< 0 for none.
  ActorExtras extras;
};

/// Keeps detached actors across restarts of the head. Failures throw Error.
class ActorArchive {
 public:
  virtual ~ActorArchive() = default;
  virtual void save(const ArchivedActor& actor) = 0;
  virtual void erase(const std::string& name_space, const std::string& name) = 0;
  virtual std::vector<ArchivedActor> load() = 0;
};

/// Opens or makes the SQLite file. Throws InvalidData if it is damaged or from a later release.
std::unique_ptr<ActorArchive> open_actor_archive(const std::string& path);

}  // namespace troupe::detail
