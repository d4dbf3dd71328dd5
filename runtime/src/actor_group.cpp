#include <troupe/runtime/actor_group.hpp>

#include <fmt/core.h>

#include "core.hpp"

namespace troupe::detail {
namespace {

constexpr std::size_t largest_group = 1'000'000;

std::string member_name(const std::string& group, std::size_t index, std::size_t size) {
  return fmt::format("{}/{}-of-{}", group, index, size);
}

}  // namespace

/// Stored shards depend on this, so it never changes.
std::size_t index_for_key(Encodable key, std::size_t size) {
  if (size == 0) throw InvalidArgument{"an empty ActorGroup was used"};
  std::uint64_t hash = stable_hash(Payload::of(key).bytes);
  hash = (hash ^ (hash >> 32U)) * 0x9e3779b97f4a7c15U;
  return (hash >> 32U) * size >> 32U;
}

void check_group(const Context& context, std::size_t size, const ActorOptions& options) {
  if (size == 0 || size > largest_group)
    throw InvalidArgument{fmt::format("a group's size is {}; it must be from 1 to {}", size, largest_group)};
  if (!options.durable || options.name.empty()) return;

  // With another size, keys would go to new, empty members.
  Core& core = context.core();
  const EventLoop::Locked locked{core.loop};
  core.rpc.require_actor_services("`durable`");
  const std::string prefix = options.name + "/";
  for (const StoredState& state :
       core.rpc.ask(state_address, ListStates{.from = {options.name_space, prefix}})) {
    const std::string& name = state.actor.name;
    if (state.actor.name_space != options.name_space || !name.starts_with(prefix)) break;
    const std::size_t end_of_index = name.find_first_not_of("0123456789", prefix.size());
    if (end_of_index == std::string::npos || name.compare(end_of_index, 4, "-of-") != 0) continue;
    if (name.substr(end_of_index + 4) == std::to_string(size)) continue;
    throw InvalidArgument{
        fmt::format("the group '{}' is given the size {}, but has stored state as '{}'. Keep its size, or "
                    "use another name",
                    options.name, size, name)};
  }
}

ActorOptions options_of_member(ActorOptions options, std::size_t index, std::size_t size) {
  options.name = member_name(options.name, index, size);
  return options;
}

}  // namespace troupe::detail
