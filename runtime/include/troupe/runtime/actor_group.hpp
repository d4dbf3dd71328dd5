#pragma once

#include <troupe/runtime/actor.hpp>
#include <troupe/runtime/context.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace troupe {

/// Among the arguments of `spawn_group`, this stands for each member's index, a std::size_t.
inline constexpr struct MemberIndex {
} member_index;

namespace detail {

std::vector<ObjectRef> submit_to_all(std::span<const ObjectRef> actors, const CodeKey& method,
                                     const MethodOptions& options, Arguments arguments);
std::size_t index_for_key(Encodable key, std::size_t size);
void check_group(const Context& context, std::size_t size, const ActorOptions& options);
ActorOptions options_of_member(ActorOptions options, std::size_t index, std::size_t size);

template <class T>
decltype(auto) for_member([[maybe_unused]] const T& argument, [[maybe_unused]] std::size_t index) {
  if constexpr (std::is_same_v<T, MemberIndex>) {
    return index;
  } else {
    return argument;
  }
}

/// A group keeps its arguments for replacements, so a view of a text becomes a copy.
template <class T>
using OwnedArgument = std::conditional_t<std::is_convertible_v<T, std::string_view>, std::string, T>;

}  // namespace detail

/// Actors of one class that are used together, such as the shards of a store. It can be copied and passed to
/// tasks. Its const members are callable from any thread.
template <class Class>
class ActorGroup {
 public:
  ActorGroup() = default;
  /// `spawn_member` makes the replacement for the member with a given index.
  explicit ActorGroup(std::vector<Actor<Class>> members,
                      std::function<Actor<Class>(std::size_t)> spawn_member = nullptr)
      : members_{std::move(members)}, spawn_member_{std::move(spawn_member)} {}

  [[nodiscard]] std::size_t size() const { return members_.size(); }
  [[nodiscard]] const std::vector<Actor<Class>>& members() const { return members_; }
  [[nodiscard]] const Actor<Class>& operator[](std::size_t index) const {
    if (index < size()) return members_[index];
    throw InvalidArgument{"a group of " + std::to_string(size()) + " has no member " + std::to_string(index)};
  }

  /// The member for a key, such as a text or a number. It is the same in every process and every release.
  template <class Key>
  [[nodiscard]] const Actor<Class>& for_key(const Key& key) const {
    return members_[detail::index_for_key(detail::Encodable{&key}, size())];
  }

  /// Calls every member, and returns the futures in the members' order. The arguments are encoded once.
  template <auto Method, class... Given>
  std::vector<detail::HandleOf<Method>> call_all(const MethodOptions& options, Given&&... arguments) const {
    std::vector<detail::HandleOf<Method>> results;
    if constexpr (detail::check_method_of<Method, Class>()) {
      std::vector<detail::ObjectRef> tokens;
      tokens.reserve(size());
      for (const Actor<Class>& member : members_) tokens.push_back(member.token_);
      const auto submit = [&](detail::Arguments bound) {
        for (detail::ObjectRef& result :
             detail::submit_to_all(tokens, detail::code_key<Method, Class>, options, bound))
          results.emplace_back(std::move(result));
        return nullptr;
      };
      detail::bind_arguments(typename detail::ShapeOf<Method>::Parameters{}, submit,
                             std::forward<Given>(arguments)...);
    }
    return results;
  }
  template <auto Method, class... Given>
    requires(!detail::starts_with<MethodOptions, Given...>)
  std::vector<detail::HandleOf<Method>> call_all(Given&&... arguments) const {
    return call_all<Method>(MethodOptions{}, std::forward<Given>(arguments)...);
  }

  /// The same, but waits and returns the values. Throws the first error in the members' order.
  template <auto Method, class... Given>
  auto gather(const MethodOptions& options, Given&&... arguments) const {
    return get_all(call_all<Method>(options, std::forward<Given>(arguments)...));
  }
  template <auto Method, class... Given>
    requires(!detail::starts_with<MethodOptions, Given...>)
  auto gather(Given&&... arguments) const {
    return gather<Method>(MethodOptions{}, std::forward<Given>(arguments)...);
  }

  /// Spawns a new actor for each member that is gone for good, and returns their indices. Copies of the
  /// group keep the old members. Throws InvalidArgument in a copy that has come from another process.
  std::vector<std::size_t> replace_dead() {
    if (!spawn_member_)
      throw InvalidArgument{"only the process that spawned a group can replace its members"};
    for (const Actor<Class>& member : members_) detail::is_known_dead(member.token_);  // Which follows it.
    if (!members_.empty()) detail::await_news_of_deaths(members_.front().token_);
    std::vector<std::size_t> replaced;
    for (std::size_t index = 0; index < size(); ++index) {
      if (!detail::is_known_dead(members_[index].token_)) continue;
      members_[index] = spawn_member_(index);
      replaced.push_back(index);
    }
    return replaced;
  }

  MSGPACK_DEFINE(members_)

 private:
  std::vector<Actor<Class>> members_;
  std::function<Actor<Class>(std::size_t)> spawn_member_;
};

namespace detail {

template <class Class, class... Given>
std::function<Actor<Class>(std::size_t)> member_spawner(const Context& context, std::size_t size,
                                                        const ActorOptions& options,
                                                        const Given&... arguments) {
  return [context, options, size, ... kept = OwnedArgument<Given>(arguments)](std::size_t index) {
    if (options.name.empty()) return context.spawn<Class>(options, for_member(kept, index)...);
    return context.get_or_spawn<Class>(options_of_member(options, index, size), for_member(kept, index)...);
  };
}

}  // namespace detail

/// Starts `size` actors with the same options and arguments. With a name, such as "kv", the members are
/// called "kv/0-of-4" and so on, and those that exist already are shared, as by `get_or_spawn`.
template <class Class, class... Given>
ActorGroup<Class> spawn_group(const Context& context, std::size_t size, const ActorOptions& options = {},
                              Given... arguments) {
  detail::check_group(context, size, options);
  const auto spawn_member = detail::member_spawner<Class>(context, size, options, arguments...);
  std::vector<Actor<Class>> members;
  members.reserve(size);
  for (std::size_t index = 0; index < size; ++index) members.push_back(spawn_member(index));
  return ActorGroup<Class>{std::move(members), spawn_member};
}

/// Calls `Context::upgrade` for each member in turn. If one fails, the earlier ones keep the new build.
template <class Class, class... Given>
ActorGroup<Class> upgrade_group(const Context& context, std::size_t size, const ActorOptions& options,
                                Given... arguments) {
  if (options.name.empty()) throw InvalidArgument{"upgrade_group needs a `name`"};
  detail::check_group(context, size, options);
  std::vector<Actor<Class>> members;
  members.reserve(size);
  for (std::size_t index = 0; index < size; ++index) {
    members.push_back(context.upgrade<Class>(detail::options_of_member(options, index, size),
                                             detail::for_member(arguments, index)...));
  }
  return ActorGroup<Class>{std::move(members),
                           detail::member_spawner<Class>(context, size, options, arguments...)};
}

}  // namespace troupe
