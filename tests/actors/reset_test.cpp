// TCP connections between real nodes are reset while they carry work.

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <numeric>

#include "actors/harness.hpp"

namespace troupe::testing::resets {
namespace {

struct Sequence {
  /// Returns whether `number` is the next one.
  bool take(int number, const std::string& /*load*/) { return number == next++; }
  int next = 0;
};

std::size_t sum_of_bytes(const std::string& bytes) {
  return std::accumulate(bytes.begin(), bytes.end(), std::size_t{0});
}

const Registration registration{[](Registry& code) {
  code.add<sum_of_bytes>("resets.sum_of_bytes");
  code.add_actor<Sequence>("resets.Sequence").add<&Sequence::take>("take");
}};

/// Resets each TCP connection of one of the test's own nodes, as a firewall might. Returns how many there
/// were.
int reset_connections(int pid) {
  const detail::Fd process{static_cast<int>(syscall(SYS_pidfd_open, pid, 0))};
  int resets = 0;
  for (const auto& entry : std::filesystem::directory_iterator{"/proc/" + std::to_string(pid) + "/fd"}) {
    const detail::Fd socket{
        static_cast<int>(syscall(SYS_pidfd_getfd, process.get(), std::stoi(entry.path().filename()), 0))};
    sockaddr_storage peer{};
    socklen_t size = sizeof peer;
    if (getpeername(socket.get(), reinterpret_cast<sockaddr*>(&peer), &size) != 0 ||
        peer.ss_family != AF_INET)
      continue;
    const sockaddr nowhere{.sa_family = AF_UNSPEC};
    if (connect(socket.get(), &nowhere, sizeof nowhere) == 0) ++resets;
  }
  return resets;
}

TEST_CASE("connections that are reset cost no node, and no call is lost, repeated or reordered", "[LINK-3]") {
  const Runtime runtime = cluster_with({1, 1, 1}, {.tcp = true});
  const std::vector<NodeInfo> nodes = runtime.nodes();
  const auto sequence = runtime.spawn<Sequence>({.node = NodeId{2}});
  REQUIRE(sequence.call<&Sequence::take>(0, "").get());

  std::vector<Future<bool>> calls;
  std::vector<Future<std::size_t>> sums;
  int resets = 0;
  for (std::size_t round = 0; round < 15; ++round) {
    sums.push_back(
        runtime.call<sum_of_bytes>({.node = NodeId{3}, .retries = 0}, std::string(3'000'000, '\1')));
    for (int i = 0; i < 300; ++i) {
      calls.push_back(
          sequence.call<&Sequence::take>(static_cast<int>(calls.size()) + 1, std::string(1000, '.')));
    }
    calls[calls.size() - 290].get();
    resets += reset_connections(nodes.at(round % 3).pid);
  }
  CHECK(resets >= 10);
  CHECK(std::ranges::count(get_all(calls), true) == std::ssize(calls));
  CHECK(get_all(sums) == std::vector<std::size_t>(15, 3'000'000));
  CHECK(std::ranges::all_of(runtime.nodes(), &NodeInfo::alive));
}

TEST_CASE("a large value that many nodes read arrives whole at each", "[STORE-4]") {
  const Runtime runtime = cluster_with(std::vector<double>(7, 1));
  const Future<std::string> value = runtime.put(std::string(10'000'000, '\2'));
  std::vector<Future<std::size_t>> sums;
  for (const NodeInfo& node : runtime.nodes())
    sums.push_back(runtime.call<sum_of_bytes>({.node = node.id}, value));
  CHECK(get_all(sums) == std::vector<std::size_t>(7, 20'000'000));
}

}  // namespace
}  // namespace troupe::testing::resets
