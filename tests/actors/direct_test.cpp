// A real program and a worker on another node, whose direct connection is watched, reset and silenced.

#include <troupe/actors/cluster.hpp>

#include <linux/filter.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include "actors/harness.hpp"
#include "actors/tcp_relay.hpp"

namespace troupe::testing::direct {
namespace {

using detail::Fd;

struct Sequence {
  /// Returns whether `number` is the next one.
  bool take(int number, const std::string& /*load*/) { return number == next++; }
  std::string make(std::size_t size) { return std::string(size, static_cast<char>(++next)); }
  void crash() { die(); }
  int next = 0;
};

void crash() { die(); }

const Registration registration{[](Registry& code) {
  code.add<mark>("direct.mark").add<crash>("direct.crash");
  code.add_actor<Sequence>("direct.Sequence")
      .add<&Sequence::take>("take")
      .add<&Sequence::make>("make")
      .add<&Sequence::crash>("crash");
}};

/// A copy of this program's TCP connection to `host`. It has none but a direct one.
Fd direct_socket(in_addr_t host = INADDR_LOOPBACK) {
  for (const auto& entry : std::filesystem::directory_iterator{"/proc/self/fd"}) {
    const int number = std::stoi(entry.path().filename());
    sockaddr_in peer{};
    socklen_t size = sizeof peer;
    if (number > STDERR_FILENO && getpeername(number, reinterpret_cast<sockaddr*>(&peer), &size) == 0 &&
        peer.sin_family == AF_INET && ntohl(peer.sin_addr.s_addr) == host)
      return Fd{dup(number)};
  }
  return {};
}

/// The fewer of those sent and those received.
unsigned segments_of(const Fd& socket) {
  tcp_info info{};
  socklen_t size = sizeof info;
  getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, &info, &size);
  return std::min(info.tcpi_data_segs_in, info.tcpi_data_segs_out);
}

/// Calls until 100 calls in a row, and their answers, have taken a direct connection. Returns that.
Fd go_direct(const std::function<void()>& call, in_addr_t host = INADDR_LOOPBACK) {
  Fd socket;
  const auto all_go_direct = [&] {
    socket = direct_socket(host);
    const unsigned before = segments_of(socket);
    for (int i = 0; i < 100; ++i) call();
    return segments_of(socket) >= before + 100;
  };
  REQUIRE(eventually(all_go_direct));
  return socket;
}

void reset(const Fd& socket) {
  const sockaddr nowhere{.sa_family = AF_UNSPEC};
  REQUIRE(connect(socket.get(), &nowhere, sizeof nowhere) == 0);
}

/// Drops every packet that comes to this end, as a firewall might.
void silence(const Fd& socket) {
  sock_filter drop{.code = BPF_RET | BPF_K};
  const sock_fprog program{.len = 1, .filter = &drop};
  REQUIRE(setsockopt(socket.get(), SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program) == 0);
}

struct TwoNodes {
  Future<bool> take(std::size_t load = 0) {
    return sequence.call<&Sequence::take>(taken++, std::string(load, '.'));
  }
  Fd go_direct_to_actor() {
    return go_direct([&] { REQUIRE(take().get()); });
  }
  Fd go_direct_to_tasks() {
    return go_direct([&] { REQUIRE(runtime.call<add_one>(once, 1).get() == 2); });
  }

  Runtime runtime = cluster_with({1, 1}, {.tcp = true});
  Actor<Sequence> sequence = runtime.spawn<Sequence>({.node = NodeId{2}});
  CallOptions once{.node = NodeId{2}, .retries = 0};
  int taken = 0;
};

TEST_CASE_METHOD(TwoNodes, "a busy pair talks directly, until it is idle", "[DIRECT-6]") {
  SECTION("tasks") { go_direct_to_tasks(); }
  SECTION("an actor") { go_direct_to_actor(); }
  CHECK(eventually([] { return !direct_socket(); }));
  CHECK(take().get());
}

TEST_CASE_METHOD(TwoNodes, "a direct connection that fails loses, repeats and reorders no call",
                 "[DIRECT-1]") {
  for (const auto cut : {&reset, &silence}) {
    const Fd socket = go_direct_to_actor();
    std::vector<Future<bool>> calls;
    for (std::size_t i = 0; i < 1000; ++i) {
      if (i == 500) cut(socket);
      calls.push_back(take(i % 100));
    }
    CHECK(std::ranges::count(get_all(calls), true) == 1000);
  }
  go_direct_to_actor();
  CHECK(std::ranges::all_of(runtime.nodes(), &NodeInfo::alive));
}

TEST_CASE_METHOD(TwoNodes, "bursts and stored values keep their place among direct calls",
                 "[DIRECT-3][DIRECT-4]") {
  for (int round = 0; round < 3; ++round) {
    go_direct_to_actor();
    std::vector<Future<bool>> calls{take()};
    const Future<std::string> stored = sequence.call<&Sequence::make>(std::size_t{1} << 20U);
    const std::string expected(std::size_t{1} << 20U, static_cast<char>(++taken));
    for (std::size_t i = 0; i < 100; ++i) calls.push_back(take(i * 1000));
    CHECK(std::ranges::count(get_all(calls), true) == std::ssize(calls));
    CHECK((stored.get() == expected));
  }
}

TEST_CASE_METHOD(TwoNodes, "a dead worker's last answers arrive, although its direct connection lost them",
                 "[DIRECT-2][TASK-2]") {
  SECTION("a task that may run only once") {
    const ScratchFolder folder;
    const std::string runs = folder / "runs";
    silence(go_direct_to_tasks());
    const Future<int> marked = runtime.call<mark>(once, runs);
    const Future<void> crashed = runtime.call<crash>(once);
    CHECK_THROWS_AS(crashed.get(), WorkerDied);
    CHECK(marked.get() == 1);
    CHECK(marks(runs) == 1);
  }
  SECTION("an actor's call") {
    silence(go_direct_to_actor());
    const Future<bool> answered = take();
    CHECK_THROWS_AS(sequence.call<&Sequence::crash>().get(), ActorDied);
    CHECK(answered.get());
  }
}

TEST_CASE_METHOD(TwoNodes, "a worker that is killed in a direct task does not run it again", "[TASK-2]") {
  const ScratchFolder folder;
  const std::string gate = folder / "gate";
  const int worker = runtime.call<own_pid>(once).get();
  silence(go_direct_to_tasks());
  const Future<int> held = runtime.call<hold>(once, gate);
  REQUIRE(marked(gate + ".entered"));
  REQUIRE(kill(worker, SIGKILL) == 0);
  CHECK_THROWS_AS(held.get(), WorkerDied);
  CHECK(marks(gate + ".entered") == 1);
}

TEST_CASE_METHOD(TwoNodes, "a node's death ends its direct connections and their calls", "[DIRECT-5]") {
  silence(go_direct_to_actor());
  kill_node(runtime, NodeId{2});
  CHECK_FALSE(direct_socket());
  CHECK_THROWS_AS(take().get(), ActorDied);
  CHECK(runtime.call<add_one>(1).get() == 2);
}

TEST_CASE("a direct connection is encrypted exactly when the link between its nodes is", "[TLS-1]") {
  const auto [by_head, by_member] =
      GENERATE(table<bool, bool>({{false, false}, {true, false}, {false, true}}));
  const ScratchFolder folder;
  CapturedLog log;
  TcpRelay relay{"127.0.0.3", "127.0.0.2"};
  Runtime runtime = start_head(registered_code(), {.network = {"127.0.0.1", 0, "", "a token", by_head},
                                                   .node = {.cpus = 0},
                                                   .state_folder = folder / "head",
                                                   .log = log.sink()});
  const Member member{registered_code(),
                      {.head = runtime.address(),
                       .network = {"127.0.0.2", relay.port(), "127.0.0.3", "a token", by_member},
                       .node = {.cpus = 1},
                       .state_folder = folder / "member",
                       .log = log.sink()}};
  const auto sequence = runtime.spawn<Sequence>({.node = member.node()});
  int taken = 0;
  const std::string secret = "the balance is " + std::to_string(getpid());
  const auto call = [&] {
    bool in_order = false;
    run_on_small_stack([&] { in_order = sequence.call<&Sequence::take>(taken++, secret).get(); });
    REQUIRE(in_order);
  };
  go_direct(call, INADDR_LOOPBACK + 2);
  CHECK((relay.seen().find(secret) == std::string::npos) == (by_head || by_member));
  runtime.shutdown();  // While the member is there to answer.
}

TEST_CASE("a program that still talks while it exits is refused TLS, and does not crash") {
  detail::Child program{other_program({"tls-at-exit"})};
  REQUIRE(program.await_exit(30'000));
  CHECK(program.finish() == "exited with status 0");
}

}  // namespace
}  // namespace troupe::testing::direct
