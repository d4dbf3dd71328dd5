#pragma once

#include <troupe/runtime/actor.hpp>

#include <algorithm>
#include <cstddef>
#include <deque>
#include <iterator>
#include <mutex>
#include <utility>
#include <vector>

namespace troupe {

/// Shares calls among actors of one class. Callable from any thread.
template <class Class>
class ActorPool {
 public:
  /// Keeps a handle to each actor. Throws InvalidArgument if the list is empty.
  explicit ActorPool(const std::vector<Actor<Class>>& actors) {
    if (actors.empty()) throw InvalidArgument{"an ActorPool needs at least one actor"};
    for (const Actor<Class>& actor : actors) {
      members_.push_back({.actor = actor, .dead = actor.valid() && detail::is_known_dead(actor.token_)});
    }
  }

  [[nodiscard]] std::size_t size() const { return members_.size(); }

  /// Calls the actor that has the fewest of this pool's calls unfinished. Options may come first. An actor
  /// that this process knows to be dead gets no calls, unless all are dead.
  template <auto Method, class... Given>
  detail::HandleOf<Method> call(const MethodOptions& options, Given&&... arguments) {
    const std::lock_guard lock{mutex_};
    Member& member = least_busy();
    auto result = member.actor.template call<Method>(options, std::forward<Given>(arguments)...);
    member.unfinished.push_back(result.object());
    return result;
  }
  template <auto Method, class... Given>
    requires(!detail::starts_with<MethodOptions, Given...>)
  detail::HandleOf<Method> call(Given&&... arguments) {
    return call<Method>(MethodOptions{}, std::forward<Given>(arguments)...);
  }

  /// Calls `Method` on each input, handing the next one to whichever actor is free, and returns the
  /// results in the inputs' order. Throws the first error in that order.
  template <auto Method, class Inputs>
  auto map(const Inputs& inputs, const MethodOptions& options = {}) {
    std::vector<detail::HandleOf<Method>> results;
    std::vector<detail::HandleOf<Method>> running;
    for (const auto& input : inputs) {
      if (running.size() == size()) running = wait(running).pending;
      results.push_back(running.emplace_back(call<Method>(options, input)));
    }
    return get_all(results);
  }

 private:
  struct Member {
    Actor<Class> actor;
    std::deque<detail::ObjectRef> unfinished;
    bool dead = false;
  };

  Member& least_busy() {
    for (Member& member : members_) {
      auto& calls = member.unfinished;
      while (!calls.empty() && detail::is_settled(calls.front())) calls.pop_front();
    }
    const auto load = [](const Member& member) { return std::pair{member.dead, member.unfinished.size()}; };
    while (true) {
      Member& member = *std::ranges::min_element(members_, {}, load);
      if (member.dead || !detail::is_known_dead(member.actor.token_)) return member;
      member.dead = true;
    }
  }

  std::mutex mutex_;
  std::vector<Member> members_;
};

}  // namespace troupe
