#include "system/spawn.hpp"

#include "system/posix.hpp"

#include <fcntl.h>
#include <spawn.h>

#include <algorithm>
#include <cerrno>
#include <csignal>

namespace troupe::detail {
namespace {

std::vector<char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

pid_t start_process(const Spawn& spawn) {
  const int first_unused = std::max(3, spawn.descriptors.empty() ? 0 : spawn.descriptors.rbegin()->first + 1);
  // Copies above every target, so that placing one descriptor cannot overwrite another.
  std::map<int, Fd> copies;
  for (const auto& [target, source] : spawn.descriptors) {
    copies[target] = Fd::checked(fcntl(source, F_DUPFD_CLOEXEC, first_unused), "cannot copy a descriptor");
  }
  const std::vector<char*> arguments = c_strings(spawn.arguments);
  const std::vector<char*> environment = c_strings(spawn.environment);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const auto& [target, copy] : copies) posix_spawn_file_actions_adddup2(&actions, copy.get(), target);
  posix_spawn_file_actions_addclosefrom_np(&actions, first_unused);
  if (!spawn.folder.empty()) posix_spawn_file_actions_addchdir_np(&actions, spawn.folder.c_str());

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, (spawn.own_session ? POSIX_SPAWN_SETSID : 0) |
                                            POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  pid_t pid = 0;
  const int error = posix_spawnp(&pid, spawn.executable.c_str(), &actions, &attributes, arguments.data(),
                                 environment.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  copies.clear();  // Closing them may change errno.
  errno = error;
  return error == 0 ? pid : -1;
}

void Spawn::set_variable(std::string_view name, std::string_view value) {
  unset_variable(name);
  environment.push_back(std::string{name} + "=" + std::string{value});
}

void Spawn::unset_variable(std::string_view name) {
  const std::string prefix = std::string{name} + "=";
  std::erase_if(environment, [&](const std::string& entry) { return entry.starts_with(prefix); });
}

void Spawn::prepend_path(std::string_view name, const std::string& entry) {
  const std::string others = variable(name);
  set_variable(name, others.empty() ? entry : entry + ":" + others);
}

std::string Spawn::variable(std::string_view name) const {
  const std::string prefix = std::string{name} + "=";
  const auto found =
      std::ranges::find_if(environment, [&](const std::string& entry) { return entry.starts_with(prefix); });
  return found == environment.end() ? "" : found->substr(prefix.size());
}

}  // namespace troupe::detail
