#include "simulation/driver.hpp"

#include "listings.hpp"
#include "options.hpp"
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

void RandomDriver::on_welcome() {
  run([this] {
    // Its futures point back to this process, so they must go however the script ends.
    const std::shared_ptr<void> let_go{nullptr, [this](void* /*nothing*/) {
                                         futures_.clear();
                                         actors_.clear();
                                         named_.clear();
                                         group_ = {};
                                       }};
    ask(head_address, StartJob{.settings = {.warn_after = 10s}});
    started_ = true;
    for (int i = 0; i < actions; ++i) {
      act();
      if (world.one_in(2)) sleep(world.up_to(world.one_in(4) ? 1s : 5ms));
    }
    for (const Expected& expected : futures_) check(expected);
    for (const ObjectRef& actor : named_) {
      await([&] { return caller.calls.empty(); });
      ask(head_address, KillActor{.actor = actor->id});
    }
  });
}

void RandomDriver::dismiss() {
  dismissed_ = true;
  world.at(now(), *this, [this] { wake_at(now()); });
}

void RandomDriver::on_quiet() {
  if (!started_ || !std::exchange(dismissed_, false)) return;
  run([this] {
    ask(head_address, EndJob{});
    exit();
  });
}

void RandomDriver::act() {
  const std::size_t choice = world.below(20);
  if (choice < 8) {
    add_task();
  } else if (choice < 12) {
    actors_.empty() ? add_actor() : add_method();
  } else if (choice < 14) {
    add_actor();
  } else if (choice == 14) {
    add_stream();
  } else if (choice == 15) {
    const std::uint64_t number = world.draw();
    const ObjectRef stored = caller.objects.make();
    caller.objects.settle(stored, store(number, {}, world.one_in(2), self()));
    keep({stored, number});
  } else if (choice == 16 && !group_.ready().valid() && ++groups_made_ <= most_groups) {
    const GroupOptions options{{{.cpus = bundle_cpus}, {.cpus = bundle_cpus}},
                               world.one_in(2) ? GroupStrategy::Spread : GroupStrategy::Pack};
    group_ = PlacementGroup{Future<std::vector<NodeId>>{caller.reserve(group_request(options))}};
  } else {
    undo_something();
  }
}

Plan RandomDriver::new_plan() {
  return {.salt = world.draw(), .work = world.up_to(world.one_in(6) ? 500ms : 3ms), .large = world.one_in(2)};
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
    default:
      return {};
  }
}

std::vector<ObjectRef> RandomDriver::some_futures(std::uint64_t& total) {
  std::vector<ObjectRef> picked;
  while (!futures_.empty() && picked.size() < 2 && world.one_in(2)) {
    const Expected& earlier = *any_of(world, futures_);
    picked.push_back(earlier.future);
    total += earlier.total;
  }
  return picked;
}

std::vector<Input> RandomDriver::with_inputs(Input first, std::uint64_t& total) {
  std::vector<Input> inputs{std::move(first)};
  for (const ObjectRef& future : some_futures(total)) inputs.push_back({.future = future});
  return inputs;
}

// The work must be free of deadlocks of its own making. So what keeps a GPU waits for nothing, a method waits
// for no future inside a value, and a result that took a call to a shared actor is never one to rebuild.
void RandomDriver::add_task() {
  Plan plan = new_plan();
  if (world.one_in(10)) {
    keep({call_task(task_code, {.gpus = world.one_in(2) ? 0.5 : 1}, {first_argument(plan)}), plan.salt});
    return;
  }
  if (world.one_in(2)) plan.child = static_cast<Child>(1 + world.below(actors_.empty() ? 4 : 5));
  std::uint64_t total = plan.own_total();
  std::vector<ObjectRef> inside = some_futures(total);
  if (plan.child == Child::Handle) {
    plan.large = false;
    inside.push_back(*any_of(world, actors_));
  }
  std::vector<Input> inputs = with_inputs(first_argument(plan, std::move(inside)), total);
  keep({call_task(task_code, task_options(), std::move(inputs)), total});
}

void RandomDriver::add_stream() {
  Plan plan = new_plan();
  plan.items = 5;
  run([this, plan, stream = call_task(stream_code, {.stream_window = 2}, {first_argument(plan)})] {
    const StreamBuffer& buffer = *stream->stream;
    std::uint64_t index = 0;
    for (;; ++index) {
      await([&] { return stream->settled || !buffer.items.empty(); });
      if (buffer.items.empty()) break;
      const ObjectRef item = caller.calls.take_item(*stream);
      sleep(world.up_to(200ms));
      check({item, plan.salt + index});
    }
    if (stream->failure) tolerate({stream->failure->code, stream->failure->message});
    world.require(stream->failure || index == plan.items, "a wrong result",
                  "a stream lost or repeated an item");
  });
}

void RandomDriver::add_actor() {
  ActorOptions options{.restarts = static_cast<int>(world.below(4))};
  std::vector<Input> inputs{first_argument({.salt = world.draw(), .work = world.up_to(5ms)})};
  const std::size_t kind = world.below(8);
  if (kind < 2) {
    options = {.name = "keeper", .detached = true, .spread = true, .restarts = 100};
  } else {
    std::uint64_t unused = 0;
    inputs = with_inputs(std::move(inputs.front()), unused);
    options.shared_worker = kind == 2;
    if (kind == 3) options.name = to_string(ObjectId{self(), named_.size()});
    if (kind == 4) options.group = group_;
    if (kind == 5) options.memory = 1;
  }
  actors_.push_back(spawn(options, std::move(inputs)));
  if (kind == 3) named_.push_back(actors_.back());
}

void RandomDriver::add_method() {
  const Plan plan = new_plan();
  std::uint64_t total = plan.salt;
  std::vector<Input> inputs = with_inputs(first_argument(plan), total);
  keep(
      {call_method(*any_of(world, actors_), {.retries = static_cast<int>(world.below(3))}, std::move(inputs)),
       total});
}

void RandomDriver::undo_something() {
  const std::size_t choice = world.below(8);
  if (choice == 0 && !actors_.empty()) {
    const auto actor = any_of(world, actors_);
    if (!world.is_calm() && world.one_in(2)) ask(head_address, KillActor{.actor = (*actor)->id});
    actors_.erase(actor);
  } else if (choice == 1 && world.one_in(2)) {
    group_ = {};
  } else if (!futures_.empty()) {
    const auto expected = any_of(world, futures_);
    if (choice == 2 && !world.is_calm()) caller.calls.cancel(expected->future, world.one_in(2));
    futures_.erase(expected);
  }
}

void RandomDriver::keep(const Expected& expected) {
  if (!world.one_in(5)) futures_.push_back(expected);
  if (world.one_in(2)) return;
  run([this, expected] {
    if (world.one_in(2)) sleep(world.up_to(3s));
    check(expected);
  });
}

void RandomDriver::check(const Expected& expected) {
  try {
    world.require(total_of(expected.future) == expected.total, "a wrong result",
                  to_string(expected.future->id));
    world.count("results checked");
  } catch (const Error& error) {
    world.require(expected.future->settled, "OBJECT-1", "a future was left unsettled when the node was lost");
    tolerate(error);
  }
}

bool RandomDriver::has_cause(ErrorCode code) const {
  switch (code) {
    case ErrorCode::ActorDied:
    case ErrorCode::Cancelled:
    case ErrorCode::ObjectLost:
    case ErrorCode::OwnerDied:
    case ErrorCode::WorkerDied:
      return !world.is_calm();
    case ErrorCode::Unschedulable:  // A lost result was to be made again in a group that is gone.
      return world.loses_nodes();
    case ErrorCode::Disconnected:
      return world.loses_nodes() && has_lost_node();
    default:
      return false;
  }
}

void RandomDriver::tolerate(const Error& error) {
  world.require(has_cause(error.code()), "a failure with no cause", error.what());
  world.count("failures: " + std::string{to_string(error.code())});
}

}  // namespace troupe::detail::simulation
