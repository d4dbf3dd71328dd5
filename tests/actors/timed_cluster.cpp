#include "actors/timed_cluster.hpp"

#include <troupe/runtime/options.hpp>

namespace troupe::detail {

TimedCluster::Party::Party(TimedCluster& cluster, Address self) : Transport{self}, cluster_{cluster} {}

Time TimedCluster::Party::now() const {
  ++clock_reads;
  return cluster_.now_;
}

void TimedCluster::Party::wake_at(Time time) {
  if (time >= alarm_) return;
  alarm_ = time;
  cluster_.events_.emplace(std::max(time, cluster_.now_), [this, time] {
    if (alarm_ != time) return;
    alarm_ = never;
    ++wakes;
    on_time();
  });
}

void TimedCluster::Party::transmit(const Frame& frame) { cluster_.post(frame); }

TimedCluster::Program::Program(TimedCluster& cluster, Address self)
    : Party{cluster, self},
      caller_{std::make_unique<Caller>(
          CallerEnvironment{*this, *this, watcher_, {self}, std::chrono::seconds{10}}, *this)} {}

ObjectRef TimedCluster::Program::call(Demand demand, Duration length) {
  ObjectRef result = caller_->objects.make();
  lengths_[CallId{result->id.serial}] = length;
  caller_->calls.add(
      {.code = &code_, .demand = std::make_shared<const Demand>(std::move(demand)), .retries = 1}, result,
      caller_->tasks);
  caller_->run_deferred();
  return result;
}

void TimedCluster::Program::cancel(const ObjectRef& result) {
  caller_->calls.cancel(result, false);
  caller_->run_deferred();
}

ObjectRef TimedCluster::Program::reserve(std::vector<Amounts> bundles) {
  return caller_->reserve({.bundles = std::move(bundles), .strategy = GroupStrategy::Pack});
}

void TimedCluster::Program::place_actor(const Amounts& need) {
  send(placement_address, RequestLease{.request = next_id(last_actor_),
                                       .job = {self()},
                                       .what = "Actor",
                                       .demand = {.need = need, .own_worker = true},
                                       .warn_after = std::chrono::seconds{10}});
}

void TimedCluster::Program::on_frame(const Frame& frame) {
  if (frame.kind == kind_of<Log>) {
    warnings.push_back(wire::decode<Log>(frame.body).records.at(0).text);
  } else if (frame.kind == kind_of<LeaseGranted> &&
             wire::decode<LeaseGranted>(frame.body).request > RequestId{1'000'000'000}) {
    ++actors_placed;
  } else {
    caller_->on_frame(frame);
  }
  caller_->run_deferred();
}

void TimedCluster::Program::on_time() {
  caller_->on_time();
  caller_->run_deferred();
}

TimedCluster::TimedCluster(const std::vector<Resources>& nodes) {
  for (const Resources& capacity : nodes) add_node(capacity);
}

// A program's objects point back to it.
TimedCluster::~TimedCluster() {
  for (const auto& [address, program] : programs_) {
    program->stop_noting();
    program->caller_.reset();
  }
}

void TimedCluster::add_node(const Resources& capacity) {
  NodeInfo info{.id = NodeId{++nodes_}, .capacity = capacity};
  info.gpus.resize(static_cast<std::size_t>(capacity.gpus), "GPU");
  post(head_address, placement_address, JoinNode{info});
}

TimedCluster::Program& TimedCluster::add_program() {
  const Address address{head_node, Slot{static_cast<std::uint32_t>(2001 + (2 * programs_.size()))}};
  return *(programs_[address] = std::make_shared<Program>(*this, address));
}

void TimedCluster::run_for(Duration span) {
  run_until([] { return false; }, span);
}

double TimedCluster::run_until(const std::function<bool()>& done, Duration limit) {
  const Time start = now_;
  while (!done()) {
    if (events_.empty() || events_.begin()->first > start + limit) {
      now_ = start + limit;
      break;
    }
    const auto event = events_.extract(events_.begin());
    now_ = event.key();
    event.mapped()();
  }
  return std::chrono::duration<double>{now_ - start}.count();
}

std::size_t TimedCluster::pending() {
  pending_.reset();
  post(head_address, placement_address, ListAllocations{});
  run_until([this] { return pending_.has_value(); });
  return pending_.value();
}

void TimedCluster::post(const Frame& frame) {
  constexpr std::chrono::microseconds latency{50};
  events_.emplace(now_ + latency, [this, frame, body = std::string{frame.body}] {
    deliver({frame.from, frame.to, frame.kind, body});
  });
}

void TimedCluster::deliver(const Frame& frame) {
  if (frame.to == Address{placement_address}) {
    head_.on_frame(frame);
  } else if (const auto program = programs_.find(frame.to); program != programs_.end()) {
    program->second->on_frame(frame);
  } else if (frame.kind == kind_of<AssignWorker>) {
    const LeaseId lease = wire::decode<AssignWorker>(frame.body).lease;
    const Slot slot{10'000 + (2 * static_cast<std::uint32_t>(lease))};
    post(frame.to, placement_address, WorkerAssigned{lease, {frame.to.node, slot}});
  } else if (frame.kind == kind_of<EndLease>) {
    const LeaseId lease = wire::decode<EndLease>(frame.body).lease;
    if (head_.placement.ledger().leases().contains(lease))
      post(frame.to, placement_address, LeaseEnded{lease});
  } else if (frame.kind == kind_of<Reply>) {
    pending_ = wire::decode<Allocations>(wire::decode<Reply>(frame.body).answer).pending.size();
  } else if (frame.kind == kind_of<RunCall>) {
    start_task(*programs_.at(frame.from), frame.to, wire::decode<RunCall>(frame.body));
  }
}

void TimedCluster::start_task(Program& program, Address worker, const RunCall& call) {
  if (std::exchange(busy_[worker], true)) {
    post(worker, program.self(), CallDeclined{call.call});
    return;
  }
  const Duration length = program.lengths_.at(call.call);
  events_.emplace(now_ + length, [this, &program, worker, length, id = call.call] {
    busy_.erase(worker);
    program.cpu_time += length;
    post(worker, program.self(), CallDone{.call = id});
  });
}

}  // namespace troupe::detail
