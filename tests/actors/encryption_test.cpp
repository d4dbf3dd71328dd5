// Links between real nodes, seen and disturbed by a relay before each node.

#include <troupe/actors/cluster.hpp>

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <fstream>
#include <future>

#include "actors/harness.hpp"
#include "actors/tcp_relay.hpp"
#include "network/handshake.hpp"
#include "system/socket.hpp"

namespace troupe::testing::encryption {
namespace {

using detail::Purpose;
using From = TcpRelay::From;

constexpr const char* token = "open sesame";

struct Sequence {
  /// Returns whether `number` is the next one.
  bool take(int number, const std::string& /*load*/) { return number == next++; }
  int next = 0;
};

std::string echo(const std::string& text) { return text; }

const Registration registration{[](Registry& code) {
  code.add<echo>("encryption.echo");
  code.add_actor<Sequence>("encryption.Sequence").add<&Sequence::take>("take");
}};

/// While it lives, this process's standard error is a file. Nodes that start meanwhile keep that file.
class ErrorsToFile {
 public:
  explicit ErrorsToFile(const std::string& path) {
    dup2(detail::Fd{open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600)}.get(),
         STDERR_FILENO);
  }
  ErrorsToFile(const ErrorsToFile&) = delete;
  ErrorsToFile& operator=(const ErrorsToFile&) = delete;
  ~ErrorsToFile() { dup2(before_.get(), STDERR_FILENO); }

 private:
  detail::Fd before_{fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)};
};

/// A head and its members. Each listens on the subnet's address 2, and is known by a relay on address 3.
struct RelayedCluster {
  explicit RelayedCluster(bool require_tls, std::string subnet = "127.0.0.") : subnet{std::move(subnet)} {
    const ErrorsToFile errors{folder / "errors"};
    runtime.emplace(start_head(registered_code(), {.network = behind_new_relay(require_tls),
                                                   .node = {.cpus = 0},
                                                   .state_folder = folder / "head",
                                                   .log = log.sink()}));
  }

  NetworkOptions behind_new_relay(bool require_tls) {
    const int port = relays.emplace_back(subnet + "3", subnet + "2").port();
    return {subnet + "2", port, subnet + "3", token, require_tls};
  }

  NodeId join(bool require_tls = false) {
    const MemberOptions options{.head = runtime->address(),
                                .network = behind_new_relay(require_tls),
                                .node = {.cpus = 1},
                                .state_folder = folder / std::to_string(members.size()),
                                .log = log.sink()};
    return members.emplace_back(registered_code(), options).node();
  }

  /// Passes a small and a large value from the head to one node, on to another, and back.
  bool shows_values_in_the_clear(NodeId first, NodeId second) {
    const std::string secret = "the balance is " + std::to_string(getpid());
    for (const std::string& value : {secret, secret + std::string(300'000, '.')}) {
      const Future<std::string> there = runtime->call<echo>({.node = first}, value);
      REQUIRE((runtime->call<echo>({.node = second}, there).get() == value));
    }
    return std::ranges::any_of(
        relays, [&](TcpRelay& relay) { return relay.seen().find(secret) != std::string::npos; });
  }

  [[nodiscard]] std::string errors_of_head() const {
    std::string text;
    std::getline(std::ifstream{folder / "errors"}, text, '\0');
    return text;
  }

  /// Opens a link to the head as node 99.
  [[nodiscard]] detail::ClientHandshake open_link(const std::string& capabilities) const {
    const detail::Epoch epoch = detail::dial_and_handshake(runtime->address(), token, {}).response.epoch;
    return detail::dial_and_handshake(runtime->address(), token,
                                      {Purpose::Link, NodeId{99}, NodeId{1}, epoch, "", capabilities});
  }

  std::string subnet;
  ScratchFolder folder;
  CapturedLog log;
  std::list<TcpRelay> relays;
  std::list<Member> members;
  std::optional<Runtime> runtime;  ///< It ends first, since a relay hides that a node has gone.
};

TEST_CASE("on loopback, a head that requires TLS hides the values on every link", "[TLS-1]") {
  const bool require_tls = GENERATE(true, false);
  RelayedCluster cluster{require_tls};
  const NodeId first = cluster.join();
  CHECK(cluster.shows_values_in_the_clear(first, cluster.join()) == !require_tls);
}

TEST_CASE("a node that requires TLS has it on the links that it dials and on those that it takes",
          "[TLS-1]") {
  RelayedCluster cluster{false};
  const NodeId strict = cluster.join(true);
  CHECK_FALSE(cluster.shows_values_in_the_clear(strict, strict));
  const detail::Epoch epoch =
      detail::dial_and_handshake(cluster.runtime->address(), token, {}).response.epoch;
  const std::string endpoint = "127.0.0.2:" + std::to_string(cluster.relays.back().port());
  CHECK(detail::dial_and_handshake(endpoint, token,
                                   {Purpose::Link, NodeId{99}, strict, epoch, "", " resume tls "})
            .tls);
}

TEST_CASE("off loopback, links are encrypted unasked, and an old node still gets in",
          "[.own-network][TLS-1]") {
  RelayedCluster cluster{false, "192.0.2."};
  const NodeId first = cluster.join();
  CHECK_FALSE(cluster.shows_values_in_the_clear(first, cluster.join()));
  CHECK_FALSE(cluster.open_link("").tls);
  CHECK_THAT(cluster.errors_of_head(), Contains("a link is not encrypted: the node at 192.0.2."));
}

TEST_CASE("a handshake fails if an offer of TLS is removed or altered on its way", "[TLS-2]") {
  const From side = GENERATE(From::Caller, From::Callee);
  const auto [offer, forged] = GENERATE(table<std::string, std::string>(
      {{" tls ", "     "},
       {" encrypt ", " xncrypt "},
       {std::string{"\x14\0\0\0 resume tls encrypt ", 24}, std::string(24, ' ')}}));
  RelayedCluster cluster{side == From::Callee};
  const std::string capabilities = side == From::Caller ? " resume tls encrypt " : " resume tls ";
  const detail::Epoch epoch =
      detail::dial_and_handshake(cluster.runtime->address(), token, {}).response.epoch;
  const auto open_link = [&] {
    return detail::dial_and_handshake(cluster.runtime->address(), token,
                                      {Purpose::Link, NodeId{99}, NodeId{1}, epoch, "", capabilities});
  };
  REQUIRE(open_link().tls);

  cluster.relays.front().set_fault([side, offer = offer, forged = forged](From from, std::string& piece) {
    if (const std::size_t at = piece.find(offer); from == side && at != std::string::npos)
      piece.replace(at, offer.size(), forged);
    return true;
  });
  CHECK_THAT(message_of<Disconnected>(open_link), Contains("the token is wrong"));
}

TEST_CASE("records that are altered, shortened or cut off cost a connection, and no call",
          "[TLS-1][LINK-3]") {
  const std::string fault = GENERATE("altered", "shortened", "reset");
  CAPTURE(fault);
  std::atomic<int> faults_due = 0;
  std::atomic<int> links_dialled = 0;
  RelayedCluster cluster{true};
  const NodeId node = cluster.join();
  const Runtime& runtime = *cluster.runtime;
  const auto sequence = runtime.spawn<Sequence>({.node = node});
  REQUIRE(sequence.call<&Sequence::take>(0, "").get());
  for (TcpRelay& relay : cluster.relays) {
    relay.set_fault([&](From from, std::string& piece) {
      // Direct connections are turned away, so that each fault hits the link.
      if (from == From::Caller && piece.find(" resume tls ") != std::string::npos) {
        const bool is_link = static_cast<Purpose>(piece.at(sizeof(std::uint32_t))) == Purpose::Link;
        if (is_link) ++links_dialled;
        if (!is_link) piece.clear();
        return is_link;
      }
      if (piece.size() < 2000 || faults_due.exchange(0) == 0) return true;
      if (fault == "altered") piece[1000] ^= 1;
      if (fault == "shortened") piece.erase(1000, 10);
      if (fault == "reset") piece.resize(1000);
      return fault != "reset";
    });
  }

  int sent = 0;
  for (int round = 0; round < 5; ++round) {
    faults_due = 1;
    const std::string large(1'000'000, static_cast<char>('a' + round));
    const Future<std::string> echoed = runtime.call<echo>({.node = node, .retries = 0}, large);
    std::vector<Future<bool>> calls(300);
    for (Future<bool>& call : calls) call = sequence.call<&Sequence::take>(++sent, std::string(1000, '.'));
    CHECK(std::ranges::count(get_all(calls), true) == std::ssize(calls));
    CHECK((echoed.get() == large));
    CHECK(faults_due == 0);
  }
  // Each fault costs a connection. Both ends may dial, so the link may have begun with a spare one.
  CHECK(eventually([&] { return links_dialled >= 4; }));
  CHECK(runtime.nodes().size() == 2);
  CHECK(std::ranges::all_of(runtime.nodes(), &NodeInfo::alive));
}

TEST_CASE("a head that requires TLS refuses the first release, and both sides are told why", "[TLS-2]") {
  const bool require_tls = GENERATE(true, false);
  const RelayedCluster cluster{require_tls};
  const auto handshake_as_legacy_peer = [&](Purpose purpose) {
    if (purpose == Purpose::Link) return cluster.open_link("");
    return detail::dial_and_handshake(cluster.runtime->address(), token,
                                      {.purpose = purpose, .callee = {}, .machine = "far"});
  };
  const auto says_why = [](const std::string& peer) {
    return "--require-tls is set, and the " + peer +
           " at 127.0.0.1 was built with Troupe's first release (bcdc3fa)";
  };
  for (const Purpose purpose : {Purpose::Greet, Purpose::Join, Purpose::Link}) {
    if (require_tls) {
      const std::string why = says_why(purpose == Purpose::Link ? "node" : "program");
      CHECK_THAT(message_of<Disconnected>([&] { handshake_as_legacy_peer(purpose); }), Contains(why));
      CHECK_THAT(cluster.errors_of_head(), Contains(why));
    } else {
      CHECK_FALSE(handshake_as_legacy_peer(purpose).tls);
    }
  }
  CHECK(start_cluster({.address = cluster.runtime->address(), .token = token}).put(1).get() == 1);
}

TEST_CASE("a node that requires TLS refuses a head of the first release", "[TLS-2]") {
  const ScratchFolder folder;
  const detail::Fd listener = detail::listen_at("127.0.0.1:0");
  [[maybe_unused]] const auto old_head = std::async(std::launch::async, [&] {
    detail::accept_handshake(
        detail::Fd{accept(listener.get(), nullptr, nullptr)}, token, [](const auto& /*said*/) {
          return detail::HandshakeResponse{.node = NodeId{2}, .sockets = {"/tmp/a tls folder/node1"}};
        });
  });
  const MemberOptions options{.head = detail::endpoint_of(listener),
                              .network = {.token = token, .require_tls = true},
                              .state_folder = folder / "member"};
  CHECK_THAT(message_of<Disconnected>([&] { const Member member{registered_code(), options}; }),
             Contains("the head at " + options.head + " was built with Troupe's first release"));
}

TEST_CASE(
    "a head passes on its HTTP certificate, and keeps an old command from sending the token in the clear") {
  const ScratchFolder folder;
  const Runtime head = start_head(
      registered_code(),
      {.network = {.token = token}, .state_folder = folder / "head", .http_certificate_sha256 = "0a1b"});
  CHECK(greet_head(head.address(), token).http_certificate_sha256 == "0a1b");
  CHECK_THAT(
      message_of<Disconnected>([&] { detail::dial_and_handshake(head.address(), token, {.callee = {}}); }),
      Contains("takes only https"));
  CHECK_NOTHROW(detail::dial_and_handshake(head.address(), token, {.callee = {}, .machine = "a program's"}));
}

}  // namespace
}  // namespace troupe::testing::encryption
