#include "head/placement.hpp"

#include <deque>
#include <random>

#include "workloads.hpp"

namespace troupe::bench {
namespace {

using namespace detail;

/// Stands in for the nodes and the holders: a node has a worker ready at once.
class SimulatedCluster final : public Transport, public Clock {
 public:
  static constexpr std::uint32_t node_count = 1000;
  static constexpr std::size_t leases_held = 6000;  ///< Of 8,000 CPUs.

  SimulatedCluster() : Transport{placement_address} {
    for (std::uint32_t id = 1; id <= node_count; ++id) {
      JoinNode join;
      join.info.id = NodeId{id};
      join.info.capacity.cpus = 8;
      deliver(head_address, join);
    }
    while (held_.size() < leases_held) take_lease();
  }

  /// A holder on a random node asks for a CPU.
  void take_lease() {
    const Address holder{NodeId{1 + static_cast<std::uint32_t>(random_() % node_count)}, Slot{2001}};
    RequestLease request;
    request.request = next_id(last_request_);
    request.pool = PoolId{1};
    request.what = "task";
    request.demand.need.cpus = Amounts::unit;
    request.warn_after = std::chrono::seconds{10};
    const std::size_t before = held_.size();
    deliver(holder, request);
    deliver({assigned_.worker.node, Slot::Node}, WorkerAssigned{assigned_});
    require(held_.size() == before + 1, "a lease");
  }

  void return_oldest() {
    deliver(held_.front().first, ReturnLease{held_.front().second});
    held_.pop_front();
  }

  Time now() const override { return std::chrono::steady_clock::now(); }
  void wake_at(Time /*time*/) override {}

 private:
  template <class Message>
  void deliver(Address from, const Message& message) {
    placement_.on_frame({from, self(), kind_of<Message>, wire::encode(message)});
  }

  void transmit(const Frame& frame) override {
    if (frame.kind == kind_of<AssignWorker>) {
      assigned_ = {wire::decode<AssignWorker>(frame.body).lease, {frame.to.node, Slot::FirstProcess}};
    } else if (frame.kind == kind_of<LeaseGranted>) {
      held_.emplace_back(frame.to, wire::decode<LeaseGranted>(frame.body).lease);
    }
  }

  PlacementActor placement_{*this, *this};
  std::mt19937 random_{1};
  RequestId last_request_{};
  WorkerAssigned assigned_;
  std::deque<std::pair<Address, LeaseId>> held_;
};

}  // namespace

Figures measure_placement() {
  SimulatedCluster cluster;
  Figures figures;
  figures.add("leases_per_s", rate([&] {
                cluster.return_oldest();
                cluster.take_lease();
              }));
  return figures;
}

}  // namespace troupe::bench
