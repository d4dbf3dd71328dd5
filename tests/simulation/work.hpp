#pragma once

// The program that the simulation runs. It uses the public interface alone. Each call adds up what it is
// given, so its result is known beforehand and can be checked.

#include <troupe/runtime/context.hpp>
#include <troupe/runtime/registry.hpp>
#include <troupe/runtime/stream.hpp>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace troupe::detail::simulation {

/// Its total is its number plus the totals of the futures inside it.
struct Value {
  std::uint64_t number = 0;
  std::vector<Future<Value>> inside;
  std::string padding;  ///< Sends it to the object store.
  MSGPACK_DEFINE(number, inside, padding)

  static Value of(std::uint64_t number, bool large, std::vector<Future<Value>> inside = {});
  [[nodiscard]] std::uint64_t total() const;
};

enum class Child : std::uint8_t {
  None,
  Awaited,    ///< A task that it waits for.
  Timed,      ///< The same with a timeout, which keeps other tasks out of its worker.
  Forwarded,  ///< A task whose future it returns, so that its worker stays an owner.
  Relayed,    ///< A task that forwards a future, which it returns in turn without being its owner.
  NewActor,   ///< A method of an actor that it spawns.
  Handle,     ///< A method of the actor that it is given.
};

}  // namespace troupe::detail::simulation

MSGPACK_ADD_ENUM(troupe::detail::simulation::Child)

namespace troupe::detail::simulation {

/// What one call is to do. It adds `salt` and its child's total to its other arguments' totals.
struct Plan {
  std::uint64_t salt = 0;
  Duration::rep work = 0;
  bool large = false;  ///< The result goes to the object store.
  Child child = Child::None;
  bool at_most_once = false;
  bool pauses = true;  ///< For an actor: it must stop while its node cannot hear the head.
  MSGPACK_DEFINE(salt, work, large, child, at_most_once, pauses)

  [[nodiscard]] Plan of_child() const;
  [[nodiscard]] std::uint64_t own_total() const;
};

/// Tells the order of one process's calls of methods.
struct CallNumber {
  std::uint64_t process = 0;
  std::uint64_t number = 0;
  MSGPACK_DEFINE(process, number)

  static CallNumber next();
};

class Worker;

/// Its salt names it across restarts.
class Adder {
 public:
  Adder(Plan plan, const Value& first, const Value& second);
  Adder(const Adder&) = delete;
  Adder& operator=(const Adder&) = delete;
  ~Adder();

  Value add(Plan plan, CallNumber call, const Value& first, const Value& second);

 private:
  Worker& worker_;
  std::uint64_t salt_;
  bool pauses_;
  std::map<std::uint64_t, std::uint64_t> last_calls_;
};

/// `actors` has the one for Child::Handle.
Value add_up(Context& context, Plan plan, const std::vector<Actor<Adder>>& actors, const Value& literal,
             const Value& first, const Value& second);

inline constexpr std::uint64_t stream_items = 5;
/// Yields its salt plus 0, 1 and so on.
void count_up(Yield<Value>& yield, Plan plan);

const Registry& simulated_code();

}  // namespace troupe::detail::simulation
