#pragma once

// What simulated calls do. A value is a number and some futures, and its total is that number plus their
// totals. A call's total is known beforehand, so every result can be checked.

#include <cstdint>

#include "hosting/code_table.hpp"

namespace troupe::detail::simulation {

enum class Child : std::uint8_t {
  None,
  Awaited,    ///< A task that it waits for.
  Forwarded,  ///< A task whose future it returns, so that its worker stays an owner.
  Relayed,    ///< A task that forwards a future, which it returns in turn without being its owner.
  NewActor,   ///< A method of an actor that it spawns.
  Handle,     ///< A method of the actor that is the last reference in its first argument.
};

/// The bytes of a call's first argument. The call adds up `salt`, its child and every future that it is
/// given.
struct Plan {
  std::uint64_t salt = 0;
  Duration work{};
  bool large = false;  ///< The result goes to the block store.
  Child child = Child::None;
  std::uint32_t items = 0;  ///< A stream yields its total plus 0, 1 and so on.

  [[nodiscard]] Plan of_child() const {
    const bool forwards = child == Child::Relayed;
    return {.salt = (salt * 31) + 7,
            .work = work,
            .large = !forwards && salt % 3 == 0,
            .child = forwards ? Child::Forwarded : Child::None};
  }
  [[nodiscard]] std::uint64_t own_total() const {
    return salt + (child == Child::None ? 0 : of_child().own_total());
  }
};

inline const Code task_code{.name = "task"};
inline const Code stream_code{.name = "stream", .callable = {.streams = true}};
inline const Code actor_code{.name = "Actor"};
inline const Code method_code{.name = "Actor.method"};

}  // namespace troupe::detail::simulation
