#pragma once

// The stored state of durable actors. Each call waits for the head's node.

#include <troupe/runtime/context.hpp>
#include <troupe/runtime/detail/backup_chunk.hpp>

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

namespace detail {

/// A `backup` of 0 begins a new one.
BackupChunk read_backup(const Context& context, std::uint64_t backup, std::uint64_t offset);
using BackupReader = std::function<BackupChunk(std::uint64_t backup, std::uint64_t offset)>;
std::uint64_t write_backup(const std::string& file, const BackupReader& read);

}  // namespace detail

struct StateInfo {
  std::string name_space;
  std::string name;
  std::string type;     ///< The actor's class.
  bool in_use = false;  ///< By an actor that has not ended.
};

/// The first 10,000, by namespace and name.
[[nodiscard]] std::vector<StateInfo> list_states(const Context& context);

/// Deletes an actor's state, which otherwise outlives it. Throws NotFound if there is none, and
/// InvalidArgument if the actor has not ended.
void erase_state(const Context& context, std::string_view name, std::string_view name_space = {});

/// Copies the state of all durable actors, as it is at one moment, to a file on this machine. The actors go
/// on meanwhile. The file is replaced only once the copy is whole. Returns its size.
std::uint64_t back_up_state(const Context& context, const std::string& file);

}  // namespace troupe
