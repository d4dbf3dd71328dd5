// Two processes' direct routes and their nodes' parts, with real sockets and a clock that the test moves.

#include "transport/direct_routes.hpp"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <array>
#include <catch2/catch.hpp>
#include <filesystem>

#include "node/direct_connections.hpp"
#include "support/scratch_folder.hpp"

namespace troupe::detail {
namespace {

/// A process, and the part of its node that it talks to.
struct RoutedProcess final : Clock, Receiver {
  RoutedProcess(std::uint32_t node, const std::string& folder, DirectConnections::Dial dial)
      : self{NodeId{node}, Slot::FirstProcess},
        routes{self, folder, to_node, poller, *this},
        pairs{folder, std::move(dial)} {}

  [[nodiscard]] Time now() const override { return time; }
  void wake_at(Time /*time*/) override {}
  void on_frame(const Frame& frame) override { bodies.emplace_back(frame.body); }
  void on(Address from, const AwaitDirect& message) { pairs.expect(from, message, "its node"); }
  void on(Address /*from*/, const CloseDirect& message) { pairs.close(message.id); }

  /// These two return whether anything has happened.
  bool poll() {
    routes.flush();
    epoll_event event{};
    if (epoll_wait(poller.get(), &event, 1, 0) != 1) return false;
    REQUIRE(routes.notice(event.data.ptr));
    std::array<char, 4096> piece{};
    routes.receive(*this, piece);
    return true;
  }
  bool route_to(RoutedProcess& other) {
    const std::string bytes = std::exchange(to_node, {});
    std::string_view rest = bytes;
    while (const std::optional<Frame> frame = take_frame(rest)) {
      dispatch<AwaitDirect, CloseDirect>(*frame, *this);
      offers += is_any_of<OfferDirect>(*frame) ? 1 : 0;
      if (frame->to != other.self || (other.is_first_release && !is_any_of<RunCall>(*frame))) continue;
      if (other.routes.admit(*frame)) other.on_frame(*frame);
    }
    return !bytes.empty();
  }

  Address self;
  Time time;
  std::string to_node;
  Fd poller{epoll_create1(EPOLL_CLOEXEC)};
  DirectRoutes routes;
  DirectConnections pairs;
  std::vector<std::string> bodies;
  int offers = 0;
  bool is_first_release = false;
};

struct RoutedPair {
  void connect(DirectId id) {
    if (!dials_work) return;
    std::array<int, 2> ends{};
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0);
    workers_socket = Fd{ends[1]};
    caller.pairs.hand_over(worker.self.node, id, Fd{ends[0]}, callers_key);
    worker.pairs.hand_over(caller.self.node, id, workers_socket, workers_key);
  }

  void settle() {
    while (caller.route_to(worker) || worker.route_to(caller) || caller.poll() || worker.poll() ||
           caller.poll()) {
    }
  }

  bool send_call() {
    const std::string& body = calls.emplace_back("call " + std::to_string(calls.size()));
    return caller.routes.send({caller.self, worker.self, kind_of<RunCall>, body});
  }

  /// Returns how many of the calls took the socket.
  int call(int count) {
    int direct = 0;
    for (int i = 0; i < count; ++i) {
      direct += send_call() ? 1 : 0;
      settle();
      worker.routes.send({worker.self, caller.self, kind_of<CallDone>, "done"});
      settle();
    }
    return direct;
  }

  void pass_ticks(int count) {
    for (int i = 0; i < count; ++i) {
      for (RoutedProcess* process : {&caller, &worker}) {
        process->time += DirectRoutes::tick;
        process->routes.on_time();
      }
      settle();
    }
  }

  [[nodiscard]] bool is_closed() const {
    pollfd hung_up{.fd = workers_socket.get(), .events = POLLRDHUP};
    return ::poll(&hung_up, 1, 0) == 1;
  }

  static constexpr int busy = DirectRoutes::busy_calls;
  testing::ScratchFolder scratch;
  std::string folder = scratch.path();
  DirectConnections::Dial dial = [this](NodeId /*peer*/, const std::string& /*endpoint*/, DirectId id) {
    connect(id);
  };
  RoutedProcess caller{1, folder, dial};
  RoutedProcess worker{2, folder, dial};
  std::vector<std::string> calls;
  Fd workers_socket;
  std::string callers_key;
  std::string workers_key;
  bool dials_work = true;
};

TEST_CASE_METHOD(RoutedPair, "a pair is direct while it is busy, and not before or after", "[DIRECT-6]") {
  for (int i = 0; i < 2 * busy; ++i) {
    CHECK(call(1) == 0);
    pass_ticks(1);
  }
  for (int round = 0; round < 2; ++round) {
    CHECK(call(busy + 10) == 9);
    pass_ticks(DirectRoutes::ticks_to_idle / 2);
    CHECK_FALSE(is_closed());
    pass_ticks(DirectRoutes::ticks_to_idle);
    CHECK(is_closed());
  }
  CHECK(worker.bodies == calls);
  CHECK(std::filesystem::is_empty(folder));
}

TEST_CASE_METHOD(RoutedPair, "a pair that cannot go direct stays on the routers, and tries again later") {
  SECTION("the worker is of the first release") { worker.is_first_release = true; }
  SECTION("the dial fails") { dials_work = false; }
  CHECK(call(3 * busy) == 0);
  pass_ticks(DirectRoutes::ticks_to_open);
  CHECK(std::filesystem::is_empty(folder));
  CHECK(call(3 * busy) == 0);
  CHECK(caller.offers == 1);

  worker.is_first_release = false;
  dials_work = true;
  pass_ticks(std::chrono::seconds{1} / DirectRoutes::tick);
  CHECK(call(2 * busy) > 0);
  CHECK(worker.bodies == calls);
}

TEST_CASE_METHOD(RoutedPair, "a direct connection is encrypted if its nodes give it a key") {
  const bool encrypted = GENERATE(false, true);
  callers_key = workers_key = encrypted ? "a key" : "";
  REQUIRE(call(busy + 10) > 0);
  REQUIRE(send_call());
  caller.routes.flush();
  std::string seen(4096, '\0');
  REQUIRE(recv(workers_socket.get(), seen.data(), seen.size(), MSG_PEEK | MSG_DONTWAIT) > 0);
  CHECK((seen.find(calls.back()) == std::string::npos) == encrypted);
  settle();
  CHECK(worker.bodies == calls);
}

TEST_CASE_METHOD(RoutedPair, "a direct connection that brings nonsense is given up, and nothing is lost",
                 "[DIRECT-1]") {
  SECTION("the keys differ") {
    callers_key = "a key";
    workers_key = "another key";
    call(busy + 10);
  }
  SECTION("the bytes are no frames") {
    REQUIRE(call(busy + 10) > 0);
    write_all(workers_socket, std::string(100, 'x'), "cannot write");
  }
  call(1);
  CHECK(is_closed());
  CHECK(call(10) == 0);
  CHECK(worker.bodies == calls);
  CHECK(caller.bodies == std::vector<std::string>(calls.size(), "done"));
}

TEST_CASE_METHOD(RoutedPair, "nothing is taken from a direct connection after the news of a death",
                 "[DIRECT-5]") {
  REQUIRE(call(busy + 10) > 0);
  REQUIRE(worker.routes.send({worker.self, caller.self, kind_of<CallDone>, "too late"}));
  worker.routes.flush();
  SECTION("of its node") {
    CHECK(caller.routes.admit(
        {.kind = kind_of<NodeGone>, .body = wire::encode(NodeGone{.node = worker.self.node})}));
  }
  SECTION("of the process") {
    CHECK(caller.routes.admit(
        {.kind = kind_of<ProcessGone>, .body = wire::encode(ProcessGone{.process = worker.self})}));
  }
  CHECK_FALSE(caller.poll());
  CHECK(caller.bodies.back() == "done");
  CHECK(is_closed());
}

TEST_CASE_METHOD(RoutedPair, "a process has only so many direct connections", "[DIRECT-6]") {
  for (std::uint32_t node = 3; node < 3 + (2 * DirectRoutes::max_routes); ++node) {
    for (int i = 0; i < busy; ++i)
      caller.routes.send({caller.self, {NodeId{node}, Slot::FirstProcess}, kind_of<RunCall>});
  }
  settle();
  CHECK(caller.offers == static_cast<int>(DirectRoutes::max_routes));

  for (int i = 0; i < busy; ++i) worker.routes.send({worker.self, caller.self, kind_of<RunCall>});
  settle();
  CHECK(worker.offers == 1);
  CHECK_FALSE(workers_socket);
}

}  // namespace
}  // namespace troupe::detail
