// The system actors' logic, on a clock and a transport of the test's own.

#include <troupe/runtime/options.hpp>

#include <rapidcheck.h>

#include <catch2/catch.hpp>
#include <random>

#include "actors/bench.hpp"
#include "head/head.hpp"
#include "head/placement.hpp"
#include "node/arena.hpp"
#include "node/block_store.hpp"
#include "node/device_owner.hpp"
#include "node/message_router.hpp"
#include "support/scratch_folder.hpp"

namespace troupe::detail {
namespace {

using namespace std::chrono_literals;

TEST_CASE("any order of grants and ends conserves resources", "[LEASE-1][LEASE-2]") {
  const unsigned seed = GENERATE(range(0U, 20U));
  CAPTURE(seed);
  std::mt19937 random{seed};
  Ledger ledger;
  for (std::uint32_t id = 1; id <= 3; ++id) ledger.add_node(node_with(id, 4, id - 1));
  std::vector<LeaseId> granted;
  for (int step = 0; step < 300; ++step) {
    Lease lease;
    lease.asked.demand.need = Amounts::from({.cpus = 0.5 * static_cast<double>(random() % 4),
                                             .gpus = std::array{0., .25, .5, 1., 2.}[random() % 5]});
    const Placement placement = place(lease.asked.demand, std::nullopt, ledger.sites({}));
    if (const auto* where = std::get_if<RunOn>(&placement)) granted.push_back(ledger.grant(lease, *where));
    if (!granted.empty() && random() % 3 != 0)
      ledger.end(granted[random() % granted.size()]);  // Often again.

    std::vector<Site> sites = ledger.sites({});
    for (const Site& site : sites)
      REQUIRE((site.available.cpus >= 0 &&
               std::ranges::count_if(site.gpu_room, [](auto room) { return room < 0; }) == 0));
    for (const auto& [id, held] : ledger.leases())
      sites[held.site].give_back(held.asked.demand.need, held.gpus);
    for (const Site& site : sites) REQUIRE(site.available == site.capacity);
  }
  CHECK(granted.size() > 50);
}

TEST_CASE("a group's plan backs out of a greedy dead end", "[GROUP-1]") {
  Ledger ledger;
  ledger.add_node(node_with(1, 4));
  ledger.add_node(node_with(2, 3));
  const std::vector bundles{Amounts::from({.cpus = 3}), Amounts::from({.cpus = 2}),
                            Amounts::from({.cpus = 2})};
  const auto plan = plan_group(bundles, GroupStrategy::Pack, {}, ledger.sites({}));
  REQUIRE(plan);
  CHECK(((*plan)[0].site == 1 && (*plan)[1].site == 0 && (*plan)[2].site == 0));
  CHECK_FALSE(plan_group(bundles, GroupStrategy::StrictSpread, {}, ledger.sites({})));
}

TEST_CASE("a request that has waited 10 seconds says what it needs and who holds it") {
  Bench bench{placement_address};
  PlacementActor placement{bench, bench};
  bench.deliver(placement, head_address, JoinNode{node_with(1, 1)});
  RequestLease request;
  request.demand.need.cpus = Amounts::unit;
  request.warn_after = 10s;
  for (const char* what : {"Hog", "Latecomer"}) {
    request.what = what;
    next_id(request.request);
    bench.deliver(placement, head_address, request);
  }
  CHECK(bench.take<AssignWorker>().size() == 1);
  bench.advance(placement, 9999ms);
  CHECK(bench.take<StillWaiting>().empty());
  bench.advance(placement, 1ms);
  CHECK(bench.take<StillWaiting>().at(0).why ==
        "Latecomer has waited 10 s for 1 cpu. Held by actor Hog on node 1 (1 cpu).");
}

/// Two nodes of one CPU. The second holds the data, and its CPU is leased.
struct BusyDataNode {
  explicit BusyDataNode(PoolId holder) {
    for (const std::uint32_t id : {1U, 2U})
      bench.deliver(placement, head_address, JoinNode{node_with(id, 1)});
    request.demand.need.cpus = Amounts::unit;
    request.demand.data_node = NodeId{2};
    request.warn_after = 10s;
    ask(holder);
    held = bench.take<AssignWorker>().at(0).lease;
  }

  void start_worker() {
    bench.deliver(placement, head_address, WorkerAssigned{held, {NodeId{2}, Slot::FirstProcess}});
  }
  void ask(PoolId pool) {
    request.pool = pool;
    next_id(request.request);
    bench.deliver(placement, some_driver, request);
  }
  /// Of the lease that has been granted since the last look, if any.
  std::optional<NodeId> granted_node() {
    const std::vector<AssignWorker> granted = bench.take<AssignWorker>();
    return granted.empty() ? std::nullopt
                           : std::optional{placement.ledger().leases().at(granted[0].lease).node};
  }

  Bench bench{placement_address};
  PlacementActor placement{bench, bench};
  RequestLease request;
  LeaseId held{};
};

TEST_CASE("a task waits briefly for other tasks to leave its data's node", "[PLACE-2]") {
  BusyDataNode cluster{PoolId{1}};
  cluster.start_worker();
  cluster.ask(PoolId{2});
  CHECK(cluster.bench.take<LeaseWanted>().size() == 1);
  cluster.bench.advance(cluster.placement, 99ms);
  CHECK_FALSE(cluster.granted_node());
  SECTION("and runs there if they do") {
    cluster.bench.deliver(cluster.placement, some_driver, ReturnLease{cluster.held});
    CHECK(cluster.granted_node() == NodeId{2});
  }
  SECTION("and elsewhere if they do not, where its backlog then waits no more") {
    cluster.bench.advance(cluster.placement, 1ms);
    CHECK(cluster.granted_node() == NodeId{1});
    cluster.bench.deliver(cluster.placement, head_address, JoinNode{node_with(3, 1)});
    cluster.ask(PoolId{2});
    CHECK(cluster.granted_node() == NodeId{3});
  }
}

TEST_CASE("a task does not wait for an actor to leave its data's node", "[PLACE-2]") {
  BusyDataNode cluster{PoolId{}};
  cluster.ask(PoolId{1});
  CHECK(cluster.granted_node() == NodeId{1});
}

TEST_CASE("the wait for the data's node does not run out while the worker there starts", "[PLACE-2]") {
  BusyDataNode cluster{PoolId{1}};
  cluster.ask(PoolId{1});
  cluster.bench.advance(cluster.placement, 1s);
  CHECK_FALSE(cluster.granted_node());
  cluster.start_worker();
  cluster.bench.advance(cluster.placement, 100ms);
  CHECK(cluster.granted_node() == NodeId{1});
}

TEST_CASE("a kill that overtakes its actor's declaration starts nothing") {
  Bench bench{head_address};
  HeadActor head{bench, bench, nullptr};
  bench.deliver(head, some_driver, StartJob{});
  DeclareActor declaration;
  declaration.actor = {some_driver, 1};
  declaration.spec.job = {some_driver};
  bench.deliver(head, some_driver, KillActor{.actor = declaration.actor});
  bench.deliver(head, some_driver, declaration);
  bench.deliver(head, some_driver, LaunchActor{.actor = declaration.actor});
  bench.deliver(head, some_driver, FollowActor{declaration.actor});
  CHECK(bench.take<RequestLease>().empty());
  CHECK(bench.take<ActorState>().at(0).dead);
}

TEST_CASE("a node that comes before the head's own joins after it, and outlasts a stall meanwhile") {
  Bench bench{head_address};
  HeadActor head{bench, bench, nullptr};
  bench.deliver(head, node_at(NodeId{2}), JoinNode{node_with(2, 1)});
  bench.advance(head, 20s);
  CHECK(bench.take<JoinNode>().empty());
  bench.deliver(head, node_at(head_node), JoinNode{node_with(1, 1)});
  bench.advance(head, 500ms);
  const std::vector<JoinNode> joined = bench.take<JoinNode>();
  REQUIRE(joined.size() == 2);
  CHECK(joined[0].info.id == head_node);
  CHECK(bench.take<NodeGone>().empty());
}

TEST_CASE("a visitor that cannot reach a live node is dropped in its place") {
  Bench bench{head_address};
  HeadActor head{bench, bench, nullptr};
  const auto node = [](std::uint32_t id) { return Address{NodeId{id}, Slot::Node}; };
  for (std::uint32_t id = 1; id <= 3; ++id)
    bench.deliver(head, node(id), JoinNode{node_with(id, 1), "", id == 3});
  bench.deliver(head, node(3), NodeUnreachable{NodeId{2}});
  for (int beat = 0; beat < 10; ++beat) {
    for (std::uint32_t id = 1; id <= 3; ++id) bench.deliver(head, node(id), Heartbeat{});
    bench.advance(head, 500ms);
  }
  const std::vector<NodeGone> deaths = bench.take<NodeGone>();
  CHECK_FALSE(deaths.empty());
  for (const NodeGone& death : deaths) CHECK(death.node == NodeId{3});
}

TEST_CASE("a device owner never grants more than its GPU", "[GPU-1]") {
  Bench bench{device_owner_at(head_node, 0)};
  DeviceOwnerActor owner{bench, bench, "GPU-a"};
  const auto claim = [&](std::uint64_t lease) {
    bench.deliver(owner, some_driver, ClaimGpu{LeaseId{lease}, Amounts::unit / 2});
    return !bench.take<GpuGranted>().at(0).failure;
  };
  CHECK((claim(1) && claim(2) && !claim(3)));
  bench.deliver(owner, some_driver, ReturnGpu{LeaseId{1}});
  bench.deliver(owner, some_driver, ReturnGpu{LeaseId{1}});
  CHECK((claim(4) && !claim(5)));
}

TEST_CASE("an arena's ranges never overlap, and all join again", "[STORE-1]") {
  rc::detail::TestParams parameters;
  parameters.seed = 1;
  const auto property = [](const std::vector<std::uint16_t>& steps) {
    constexpr std::uint64_t size = 64 * Arena::page;
    Arena arena{size};
    std::map<std::uint64_t, std::uint64_t> used;
    for (const std::uint16_t step : steps) {
      if (step % 3 == 0 && !used.empty()) {
        const auto range =
            used.extract(std::next(used.begin(), static_cast<std::ptrdiff_t>(step % used.size())));
        arena.free(range.key(), range.mapped());
      } else if (const auto offset = arena.allocate(step + 1U)) {
        RC_ASSERT(used.emplace(*offset, step + 1U).second);
      }
      std::uint64_t end = 0;
      for (const auto& [offset, length] : used) RC_ASSERT(std::exchange(end, offset + length) <= offset);
      RC_ASSERT(end <= size);
    }
    for (const auto& [offset, length] : used) arena.free(offset, length);
    RC_ASSERT(arena.allocate(size) == std::optional<std::uint64_t>{0});
  };
  CHECK(rc::detail::checkTestable(property, rc::detail::TestMetadata{}, parameters)
            .is<rc::detail::SuccessResult>());
}

TEST_CASE("a block that is being written or read stays where it is", "[STORE-2]") {
  const testing::ScratchFolder folder;
  std::vector<char> memory(2 * Arena::page);
  Bench bench{{head_node, Slot::Store}};
  PrivateFolder spill{folder.path()};
  SpillFiles files{spill, 0};
  BlockStoreActor store{bench, memory, &files};
  const auto allocate = [&](std::uint64_t serial) {
    bench.deliver(store, some_driver,
                  AllocateBlock{.block = {some_driver, serial}, .size = Arena::page, .owner = some_driver});
    return wire::decode<BlockPlace>(bench.take<Reply>().at(0).answer);
  };
  allocate(1);
  allocate(2);
  bench.deliver(store, some_driver, SealBlock{{some_driver, 2}});
  bench.deliver(store, some_driver, PinBlock{.block = {{some_driver, 2}, head_node, Arena::page}});
  bench.take<Reply>();
  bench.deliver(store, some_driver, FreeBlock{{some_driver, 2}});
  CHECK_FALSE(allocate(3).file.empty());
  bench.deliver(store, some_driver, UnpinBlock{{some_driver, 2}});
  const BlockPlace reused = allocate(4);
  CHECK((reused.file.empty() && reused.offset == Arena::page));

  SECTION("a block whose file has been removed counts as lost") {
    bench.deliver(store, some_driver, SealBlock{{some_driver, 3}});
    std::filesystem::remove_all(spill.name());
    bench.deliver(store, some_driver, PinBlock{.block = {{some_driver, 3}, head_node, Arena::page}});
    CHECK(bench.take<Reply>().at(0).failure.value().code == ErrorCode::ObjectLost);
  }
}

/// A node whose link to the head takes bytes only when the test says so.
struct SlowLink final : RouterHost {
  static constexpr ConnectionId link{1};
  static constexpr ConnectionId process{2};

  Time time() const override { return now; }
  void dial(NodeId /*peer*/, const std::string& /*endpoint*/) override { ++dials; }
  void write(ConnectionId connection, std::string_view bytes) override {
    if (connection == link) written += bytes;
  }
  void set_reading(ConnectionId connection, bool reads) override {
    reading = connection == process ? reads : reading;
  }
  void hang_up(ConnectionId /*connection*/) override {}
  void deliver(const Frame& /*frame*/) override {}
  void on_left(const std::string& /*why*/) override { head_lost = true; }

  std::string written;
  bool reading = true;
  Time now;
  int dials = 0;
  bool head_lost = false;
};

TEST_CASE("a link whose connections keep breaking is given up only if nothing arrives", "[LINK-3]") {
  const bool arrives = GENERATE(true, false);
  SlowLink host;
  MessageRouter router{host, NodeId{2}, "head"};
  std::uint64_t sent = 0;
  for (int round = 0; round < 20 && !host.head_lost; ++round, host.now += 1s) {
    std::string ack;
    append_frame(ack, {.kind = kind_of<LinkAck>, .body = wire::encode(LinkAck{sent})});
    const Frame frame{.to = some_driver, .kind = kind_of<CallDone>};
    router.send(frame);
    sent += size_of(frame);
    router.on_link(head_node, SlowLink::link, Resumes::Yes);
    router.on_dial_ended(head_node, Dialled::Linked);
    if (arrives) router.on_data(SlowLink::link, ack);
    router.on_closed(SlowLink::link);
  }
  CHECK(host.head_lost == !arrives);
  CHECK(host.now > Time{8s});
}

TEST_CASE("a connection that has gone silent gets another beside it, whose failure ends nothing") {
  SlowLink host;
  MessageRouter router{host, NodeId{2}, "head"};
  router.on_link(head_node, SlowLink::link, Resumes::Yes);
  router.on(head_address, HeadGrace{0s});
  for (int beat = 0; beat < 4; ++beat) {
    CHECK(host.dials == 0);
    router.send({.to = head_address, .kind = kind_of<Heartbeat>});
  }
  CHECK(host.dials == 1);
  router.on_dial_ended(head_node, Dialled::NoAnswer);
  CHECK_FALSE(host.head_lost);

  router.on_closed(SlowLink::link);
  router.on_dial_ended(head_node, Dialled::NoAnswer);
  CHECK(host.head_lost);
}

TEST_CASE("within its grace, a node keeps dialling a head that does not answer, but not one that refuses") {
  SlowLink host;
  MessageRouter router{host, NodeId{2}, "head"};
  router.on_link(head_node, SlowLink::link, Resumes::Yes);
  router.on(head_address, HeadGrace{1min});
  router.on_closed(SlowLink::link);
  for (int dials = 1; dials < 5; ++dials) {
    CHECK(host.dials == dials);
    router.on_dial_ended(head_node, Dialled::NoAnswer);
  }
  CHECK_FALSE(host.head_lost);
  router.on_dial_ended(head_node, Dialled::Refused);
  CHECK(host.head_lost);
}

TEST_CASE("a slow link holds up its senders, but not heartbeats", "[LINK-1][LINK-2]") {
  SlowLink host;
  MessageRouter router{host, NodeId{2}, "head"};
  router.on_link(head_node, SlowLink::link, Resumes::No);
  router.on_accept(SlowLink::process);
  const auto from_process = [&](const Frame& frame) {
    std::string bytes;
    append_frame(bytes, frame);
    router.on_data(SlowLink::process, bytes);
  };
  from_process({.kind = kind_of<Hello>, .body = wire::encode(Hello{})});
  constexpr std::size_t piece = 50'000;
  std::size_t sent = 0;
  for (; host.reading && sent < 1000; ++sent) {
    from_process(
        {.to = some_driver, .kind = kind_of<CallDone>, .body = wire::encode(sent) + std::string(piece, 'x')});
  }
  CHECK(sent * piece > MessageRouter::max_queued);
  CHECK(sent * piece < MessageRouter::max_queued + Link::max_in_flight + (2 * piece));
  const std::size_t before = host.written.size();
  CHECK(before < Link::max_in_flight + (2 * piece));
  router.send({.to = head_address, .kind = kind_of<Heartbeat>});
  CHECK(host.written.size() > before);

  if (GENERATE(false, true)) {
    router.on_closed(SlowLink::link);
  } else {
    std::size_t in_order = 0;
    while (!host.written.empty()) {
      const std::string taken = std::exchange(host.written, {});
      std::string_view rest = taken;
      while (const auto frame = take_frame(rest))
        in_order += frame->body.starts_with(wire::encode(in_order)) ? 1 : 0;
      router.on_written(SlowLink::link, taken.size());
    }
    CHECK(in_order == sent);
  }
  CHECK(host.reading);
}

}  // namespace
}  // namespace troupe::detail
