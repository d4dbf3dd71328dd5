#include <troupe/runtime/durable_state.hpp>

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "core.hpp"

namespace troupe {
namespace {

template <class Request>
typename Request::Response ask_state_store(const Context& context, const Request& request) {
  detail::require_actor_services(context.core(), "durable state");
  return detail::ask(context.core(), detail::state_address, request);
}

}  // namespace

namespace detail {

BackupChunk read_backup(const Context& context, std::uint64_t backup, std::uint64_t offset) {
  return ask_state_store(context, ReadBackup{.backup = backup, .offset = offset});
}

std::uint64_t write_backup(const std::string& file, const BackupReader& read) {
  const std::string action = "cannot write " + file;
  std::string partial = file + ".partial-XXXXXX";
  const Fd output = Fd::checked(mkostemp(partial.data(), O_CLOEXEC), action);
  try {
    BackupChunk chunk;
    std::uint64_t written = 0;
    do {
      chunk = read(chunk.backup, written);
      write_all(output, chunk.bytes, action);
      written += chunk.bytes.size();
    } while (written < chunk.size);
    if (fsync(output.get()) != 0 || std::rename(partial.c_str(), file.c_str()) != 0) throw_errno(action);
    const Fd folder = open_file(std::filesystem::absolute(file).parent_path(), Access::ReadOnly);
    if (fsync(folder.get()) != 0) throw_errno(action);
    return written;
  } catch (...) {
    unlink(partial.c_str());
    throw;
  }
}

}  // namespace detail

std::vector<StateInfo> list_states(const Context& context) {
  std::vector<StateInfo> states;
  for (const detail::StoredState& state : ask_state_store(context, detail::ListStates{}))
    states.push_back({state.actor.name_space, state.actor.name, state.type, state.in_use});
  return states;
}

void erase_state(const Context& context, std::string_view name, std::string_view name_space) {
  ask_state_store(context, detail::EraseState{.actor = {std::string{name_space}, std::string{name}}});
}

std::uint64_t back_up_state(const Context& context, const std::string& file) {
  return detail::write_backup(file, [&](std::uint64_t backup, std::uint64_t offset) {
    return detail::read_backup(context, backup, offset);
  });
}

}  // namespace troupe
