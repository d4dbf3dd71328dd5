#include "simulation/worker.hpp"

#include "simulation/node.hpp"
#include "simulation/world.hpp"

namespace troupe::detail::simulation {

Worker::Worker(World& world, Node& node, Address self) : Process{world, node, self} {
  allow_serving(node.serve_until);
}

void Worker::on_welcome() {
  WorkerHost& host = *this;
  core->start(executor_.emplace(core, page_, host));  // Messages may come before the thread runs.
  start_thread([this] { serve(*core, *executor_); });
}

void Worker::on_end() {
  node.on_exit({.process = self(), .culprit = page_.running, .report = "it was ended"});
}

void Worker::allow_serving(Time time) {
  page_.serve_until = time.time_since_epoch().count();
  if (!page_.paused || time <= now()) return;
  page_.paused = false;
  world.at(now(), *this, [this] { run_threads(); });
}

void Worker::pause_while(const std::function<bool()>& is_overdue) {
  world.count("workers paused");
  world.require(!must_not_pause, "ACTOR-1", "an actor paused although it can have no second copy");
  do {
    page_.paused = true;
  } while (is_on_thread() && block([this] { return !page_.paused || !alive; }, never) && alive &&
           is_overdue());
}

}  // namespace troupe::detail::simulation
