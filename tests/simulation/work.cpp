#include "simulation/work.hpp"

#include <utility>

#include "simulation/durable_work.hpp"
#include "simulation/node.hpp"
#include "simulation/worker.hpp"
#include "simulation/world.hpp"

namespace troupe::detail::simulation {
namespace {

Future<Value> start_child(Context& context, const Plan& parent, const std::vector<Actor<Adder>>& actors) {
  const Plan plan = parent.of_child();
  const Value none;
  if (parent.child == Child::Handle) {
    return actors.at(0).call<&Adder::add>({.retries = 1}, plan, CallNumber::next(), none, none);
  }
  if (parent.child == Child::NewActor) {
    const auto actor =
        context.spawn<Adder>({.restarts = 1}, Plan{.salt = Process::current().world.draw()}, none, none);
    return actor.call<&Adder::add>(plan, CallNumber::next(), none, none);
  }
  return context.call<add_up>(plan, std::vector<Actor<Adder>>{}, none, none, none);
}

}  // namespace

Value Value::of(std::uint64_t number, bool large, std::vector<Future<Value>> inside) {
  return {number, std::move(inside), std::string(large ? largest_inline_value : 0, '.')};
}

std::uint64_t Value::total() const {
  std::uint64_t sum = number;
  for (const Future<Value>& future : inside) sum += future.get().total();
  return sum;
}

Plan Plan::of_child() const {
  const bool forwards = child == Child::Relayed;
  return {.salt = (salt * 31) + 7,
          .work = work,
          .large = !forwards && salt % 3 == 0,
          .child = forwards ? Child::Forwarded : Child::None};
}

std::uint64_t Plan::own_total() const { return salt + (child == Child::None ? 0 : of_child().own_total()); }

CallNumber CallNumber::next() {
  Process& process = Process::current();
  return {std::hash<Address>{}(process.self()), ++process.methods_called};
}

Adder::Adder(Plan plan, const Value& first, const Value& second)
    : worker_{static_cast<Worker&>(Process::current())}, salt_{plan.salt}, pauses_{plan.pauses} {
  std::ignore = first.total() + second.total();
  worker_.compute(Duration{plan.work});
  worker_.actors.insert(salt_);
  worker_.must_not_pause = worker_.must_not_pause || !pauses_;
  worker_.world.check_copies();
}

Adder::~Adder() { worker_.actors.erase(salt_); }

Value Adder::add(Plan plan, CallNumber call, const Value& first, const Value& second) {
  worker_.world.require(std::exchange(last_calls_[call.process], call.number) < call.number, "ACTOR-2",
                        "a call overtook an earlier one");
  const std::uint64_t total = plan.salt + first.total() + second.total();
  worker_.compute(Duration{plan.work});
  if (worker_.now() > worker_.node.serve_until && worker_.now() > worker_.frozen_until) {
    worker_.world.require(!pauses_, "ACTOR-1", "an actor ran on past its node's deadline");
    worker_.world.count("calls served without the head");
  }
  return Value::of(total, plan.large);
}

Value add_up(Context& context, Plan plan, const std::vector<Actor<Adder>>& actors, const Value& literal,
             const Value& first, const Value& second) {
  Process& process = Process::current();
  process.check_connected();
  if (plan.at_most_once) {
    process.world.require(process.world.started_once.insert(plan.salt).second, "TASK-2",
                          "a task with no retries ran twice");
  }
  const std::uint64_t total = plan.salt + literal.total() + first.total() + second.total();
  process.compute(Duration{plan.work});
  if (plan.child == Child::None) return Value::of(total, plan.large);

  const Future<Value> child = start_child(context, plan, actors);
  if (plan.child == Child::Forwarded) return Value::of(total, plan.large, {child});
  const Value result = plan.child == Child::Timed ? child.get(1h) : child.get();
  if (plan.child == Child::Relayed) return Value::of(total + result.number, plan.large, result.inside);
  return Value::of(total + result.total(), plan.large);
}

void count_up(Yield<Value>& yield, Plan plan) {
  Process::current().compute(Duration{plan.work});
  for (std::uint64_t index = 0; index < stream_items; ++index)
    yield(Value::of(plan.salt + index, plan.large));
}

const Registry& simulated_code() {
  static const Registry code = [] {
    Registry registry;
    registry.add<add_up>("add_up").add<count_up>("count_up");
    registry.add_actor<Adder, Plan, Value, Value>("Adder").add<&Adder::add>("add");
    registry.add_actor<WriteOrder>("WriteOrder")
        .keep<&WriteOrder::places>()
        .keep<&WriteOrder::count>()
        .on_start<&WriteOrder::check_restored_state>()
        .add<&WriteOrder::append>("append");
    return registry;
  }();
  return code;
}

}  // namespace troupe::detail::simulation
