#include "simulation/driver.hpp"

#include "listings.hpp"
#include "simulation/durable_work.hpp"
#include "simulation/node.hpp"
#include "simulation/world.hpp"

namespace troupe::detail::simulation {
namespace {

constexpr int actions = 40;

// A driver keeps its groups while it waits for its tasks. If the groups left no node room for the largest
// task, that would wait for ever, and rightly. So all the bundles of both drivers fit beside it on the head's
// node: 2 drivers x 2 groups x 2 bundles x 0.125 + 2 = 3 CPUs.
constexpr int most_groups = 2;
constexpr double bundle_cpus = 0.125;
constexpr double largest_task_cpus = 2;

template <class T>
auto any_of(Scheduler& chance, std::vector<T>& items) {
  return items.begin() + static_cast<std::ptrdiff_t>(chance.below(items.size()));
}

}  // namespace

void RandomDriver::run_main() {
  // Its futures point back to its core, so they must go however this ends.
  const std::shared_ptr<void> let_go{nullptr, [this](void* /*nothing*/) {
                                       futures_.clear();
                                       actors_.clear();
                                       named_.clear();
                                       group_ = {};
                                     }};
  ask(head_address, StartJob{.settings = job_settings});
  for (int i = 0; i < actions; ++i) {
    act();
    if (world.one_in(2)) compute(world.up_to(world.one_in(4) ? 1s : 5ms));
  }
  for (const Expected& expected : futures_) check(expected);
  for (const Actor<Adder>& actor : named_) {
    wait([&] { return core->caller.calls.empty(); }, never);
    actor.kill();
  }
}

void RandomDriver::dismiss() {
  world.at(now(), *this, [this] {
    start_thread([this] {
      ask(head_address, EndJob{});
      cut_off();
    });
    wake_at(now());
  });
}

void RandomDriver::act() {
  const std::size_t choice = world.below(23);
  if (choice >= 20) {
    add_durable_writes();
  } else if (choice < 8) {
    add_task();
  } else if (choice < 12) {
    actors_.empty() ? add_actor() : add_method();
  } else if (choice < 14) {
    add_actor();
  } else if (choice == 14) {
    add_stream();
  } else if (choice == 15) {
    const std::uint64_t number = world.draw();
    keep({context().put(Value::of(number, world.one_in(2))), number});
  } else if (choice == 16 && !group_.ready().valid() && ++groups_made_ <= most_groups) {
    const GroupOptions options{{{.cpus = bundle_cpus}, {.cpus = bundle_cpus}},
                               world.one_in(2) ? GroupStrategy::Spread : GroupStrategy::Pack};
    group_ = context().reserve(options);
  } else {
    undo_something();
  }
}

Plan RandomDriver::new_plan() {
  return {.salt = world.draw(),
          .work = world.up_to(world.one_in(6) ? 500ms : 3ms).count(),
          .large = world.one_in(2)};
}

CallOptions RandomDriver::task_options() {
  switch (world.below(12)) {
    case 0:
      return {.cpus = largest_task_cpus};
    case 1:
      return {.retries = 0};
    case 2:
      return {.max_calls = 1};
    case 3:
    case 4:
      return {.spread = true};
    case 5:
    case 6:
      return {.cpus = bundle_cpus, .group = group_};
    case 7:
      return world.is_calm() ? CallOptions{} : CallOptions{.time_limit = 200ms};
    default:
      return {};
  }
}

std::array<Future<Value>, 2> RandomDriver::two_futures(std::uint64_t& total) {
  std::array<Future<Value>, 2> picked;
  for (Future<Value>& future : picked) {
    const bool takes_one = !futures_.empty() && world.one_in(3);
    const Expected earlier = takes_one ? *any_of(world, futures_) : Expected{context().put(Value{})};
    future = earlier.future;
    total += earlier.total;
  }
  return picked;
}

// The work must be free of deadlocks of its own making. So what keeps a GPU waits for nothing, a method waits
// for no future inside a value, and a result that took a call to a shared actor is never one to rebuild.
void RandomDriver::add_task() {
  Plan plan = new_plan();
  std::vector<Actor<Adder>> actors;
  if (world.one_in(10)) {
    const Value none;
    keep({context().call<add_up>({.gpus = world.one_in(2) ? 0.5 : 1}, plan, actors, none, none, none),
          plan.salt});
    return;
  }
  if (world.one_in(2)) plan.child = static_cast<Child>(1 + world.below(actors_.empty() ? 5 : 6));
  if (plan.child == Child::Handle) {
    plan.large = false;
    actors.push_back(*any_of(world, actors_));
  }
  const CallOptions options = task_options();
  plan.at_most_once = options.retries == 0;
  std::uint64_t total = plan.own_total();
  const auto inside = two_futures(total);
  const auto [first, second] = two_futures(total);
  const Value literal{.inside = {inside.begin(), inside.end()}};
  keep({context().call<add_up>(options, plan, actors, literal, first, second), total});
}

void RandomDriver::add_stream() {
  start_thread([this, plan = new_plan()] {
    Stream<Value> stream = context().call<count_up>({.stream_window = 2}, plan);
    std::uint64_t index = 0;
    try {
      while (const std::optional<Future<Value>> item = stream.next_future()) {
        compute(world.up_to(200ms));
        check({*item, plan.salt + index++});
      }
      world.require(index == stream_items, "a wrong result", "a stream lost or repeated an item");
    } catch (const Error& error) {
      tolerate(error);
    }
  });
}

void RandomDriver::add_actor() {
  Plan plan{.salt = world.draw(), .work = world.up_to(5ms).count()};
  const std::size_t kind = world.below(8);
  if (kind < 2) {
    const ActorOptions options{.name = "keeper", .detached = true, .spread = true, .restarts = 100};
    actors_.push_back(context().get_or_spawn<Adder>(options, plan, Value{}, Value{}));
    return;
  }
  ActorOptions options{.restarts = static_cast<int>(world.below(4)), .shared_worker = kind == 2};
  if (kind == 3) options.name = to_string(ObjectId{self(), named_.size()});
  if (kind == 4) options.group = group_;
  if (kind == 5) options.memory = 1;
  plan.pauses = options.restarts > 0 || kind == 3 || world.head_grace() == 0s;
  std::uint64_t unused = 0;
  const auto [first, second] = two_futures(unused);
  actors_.push_back(context().spawn<Adder>(options, plan, first, second));
  if (kind == 3) named_.push_back(actors_.back());
}

void RandomDriver::add_method() {
  const Plan plan = new_plan();
  std::uint64_t total = plan.salt;
  const auto [first, second] = two_futures(total);
  const MethodOptions options{.retries = static_cast<int>(world.below(3))};
  keep({any_of(world, actors_)->call<&Adder::add>(options, plan, CallNumber::next(), first, second), total});
}

void RandomDriver::add_durable_writes() {
  const ActorOptions options{
      .name = WriteOrder::name, .detached = true, .spread = true, .restarts = 1000, .durable = true};
  const ActorOptions shared{
      .name = WriteOrder::name, .detached = true, .restarts = 1000, .shared_worker = true, .durable = true};
  const auto order = context().get_or_spawn<WriteOrder>(world.one_in(3) ? shared : options);
  for (std::size_t left = 1 + world.below(8); left > 0; --left) {
    const std::uint64_t write = world.draw();
    const Duration wait = world.one_in(3) ? world.up_to(50ms) : Duration{};
    // With no harm done, even a call without retries must outlast a move or an upgrade.
    const MethodOptions retried{.retries = world.is_calm() ? 0 : 100};
    start_thread([this, write, place = order.call<&WriteOrder::append>(retried, write, wait)] {
      try {
        world.state_disk->acknowledge(write, place.get());
      } catch (const DiskFull&) {
        world.state_disk->refused.insert(write);
      } catch (const Error& error) {
        world.require(disconnection().has_value(), "ACTOR-4",
                      std::string{"a durable write failed: "} + error.what());
      }
    });
  }
  if (!world.one_in(6)) return;
  try {
    context().upgrade<WriteOrder>(world.one_in(3) ? shared : options);
    world.count("upgrades");
  } catch (const AlreadyExists&) {  // NOLINT(*-empty-catch): the other program's is under way.
  } catch (const Error& error) {
    tolerate(error);
  }
}

void RandomDriver::undo_something() {
  const std::size_t choice = world.below(8);
  if (choice == 0 && !actors_.empty()) {
    const auto actor = any_of(world, actors_);
    if (!world.is_calm() && world.one_in(2)) actor->kill();
    actors_.erase(actor);
  } else if (choice == 1 && world.one_in(2)) {
    group_ = {};
  } else if (!futures_.empty()) {
    const auto expected = any_of(world, futures_);
    if (choice == 2 && !world.is_calm()) {
      const Locked locked{*this};  // Future::cancel would refuse to use force on a method.
      core->caller.calls.cancel(expected->future.object(), world.one_in(2));
    }
    futures_.erase(expected);
  }
}

void RandomDriver::keep(const Expected& expected) {
  if (!world.one_in(5)) futures_.push_back(expected);
  if (world.one_in(2)) return;
  start_thread([this, expected] {
    if (world.one_in(2)) compute(world.up_to(3s));
    check(expected);
  });
}

void RandomDriver::check(const Expected& expected) {
  try {
    world.require(expected.future.get().total() == expected.total, "a wrong result",
                  to_string(expected.future.object()->id));
    world.count("results checked");
  } catch (const Error& error) {
    world.require(expected.future.ready(), "OBJECT-1", "a future was left unsettled when the node was lost");
    tolerate(error);
  }
}

bool RandomDriver::has_cause(ErrorCode code) const {
  switch (code) {
    case ErrorCode::ActorDied:
    case ErrorCode::Cancelled:
    case ErrorCode::ObjectLost:
    case ErrorCode::OwnerDied:
    case ErrorCode::Timeout:
    case ErrorCode::WorkerDied:
      return !world.is_calm();
    case ErrorCode::Unschedulable:  // A lost result was to be made again in a group that is gone.
      return world.loses_nodes();
    case ErrorCode::Disconnected:
      return world.loses_nodes() && disconnection();
    default:
      return false;
  }
}

void RandomDriver::tolerate(const Error& error) {
  if (!alive) return;
  world.require(has_cause(error.code()), "a failure with no cause", error.what());
  world.count("failures: " + std::string{to_string(error.code())});
}

}  // namespace troupe::detail::simulation
