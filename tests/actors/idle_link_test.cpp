// The memory that links keep, with the real hosts of several nodes in this process.

#include <malloc.h>
#include <sys/socket.h>

#include <array>
#include <atomic>
#include <list>

#include "actors/harness.hpp"
#include "node/actor_host.hpp"
#include "system/socket.hpp"

#ifdef __SANITIZE_ADDRESS__
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" std::size_t __sanitizer_get_current_allocated_bytes();
#endif

namespace troupe::testing::idle_links {
namespace {

using detail::ActorHost;
using detail::TlsStream;

std::int64_t heap_in_use() {
#ifdef __SANITIZE_ADDRESS__
  return static_cast<std::int64_t>(__sanitizer_get_current_allocated_bytes());
#else
  const auto heap = mallinfo2();
  return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
#endif
}

struct FrameCounter final : detail::Receiver {
  explicit FrameCounter(std::atomic<int>& count) : count{count} {}
  void on_frame(const detail::Frame& /*frame*/) override { ++count; }
  std::atomic<int>& count;
};

std::array<std::shared_ptr<TlsStream>, 2> established_streams() {
  const std::array ends{std::make_shared<TlsStream>(TlsStream::Role::Client, "key"),
                        std::make_shared<TlsStream>(TlsStream::Role::Server, "key")};
  std::string on_the_way;
  std::string plaintext;
  for (std::size_t turn = 0; !ends[1]->is_established(); ++turn)
    ends.at(turn % 2)->receive(std::exchange(on_the_way, {}), plaintext, on_the_way);
  return ends;
}

class Mesh {
 public:
  static constexpr std::uint32_t nodes = 8;
  static constexpr int link_ends = nodes * (nodes - 1);

  Mesh() {
    for (std::uint32_t node = 1; node <= nodes; ++node) {
      hosts_.push_back(std::make_unique<ActorHost>(
          ActorHost::Options{NodeId{node}, "", detail::listen_at(folder_ / std::to_string(node)),
                             [](NodeId, const std::string&) {}, [](const std::string& /*why*/) {}}));
      hosts_.back()->spawn(detail::Slot::Store, [this](detail::Transport& /*out*/, detail::Clock& /*clock*/) {
        return std::make_unique<FrameCounter>(received_);
      });
      hosts_.back()->start();
    }
  }

  void link_all(bool encrypted) {
    for (std::uint32_t one = 1; one <= nodes; ++one) {
      for (std::uint32_t other = 1; other < one; ++other) {
        std::array<int, 2> ends{};
        REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0);
        const auto tls = encrypted ? established_streams() : std::array<std::shared_ptr<TlsStream>, 2>{};
        hosts_[one - 1]->adopt(NodeId{other}, detail::Fd{ends[0]}, {detail::Resumes::Yes, tls[0]},
                               std::nullopt);
        hosts_[other - 1]->adopt(NodeId{one}, detail::Fd{ends[1]}, {detail::Resumes::Yes, tls[1]},
                                 std::nullopt);
      }
    }
  }

  /// From each node to each other, or else to itself. Returns once all have arrived.
  void send(int count, std::size_t bytes, bool to_others = true) {
    const std::string load(bytes, '.');
    for (std::uint32_t from = 1; from <= nodes; ++from) {
      for (std::uint32_t to = 1; to <= nodes; ++to) {
        if ((from != to) != to_others) continue;
        for (int i = 0; i < count; ++i, ++sent_)
          hosts_[from - 1]->outside_transport().send(detail::store_at(NodeId{to}),
                                                     detail::Chunk{.bytes = load});
      }
    }
    REQUIRE(eventually([&] { return received_ == sent_; }));
  }

 private:
  ScratchFolder folder_;
  std::atomic<int> received_ = 0;
  int sent_ = 0;
  std::vector<std::unique_ptr<ActorHost>> hosts_;
};

TEST_CASE("each end of an idle link keeps under 64 KiB, whatever it has carried", "[LINK-5]") {
  const bool encrypted = GENERATE(false, true);
  Mesh mesh;
  // OpenSSL and each host set up what all their links share.
  established_streams();
  mesh.send(1, 1'000'000, false);
  const std::int64_t before = heap_in_use();

  mesh.link_all(encrypted);
  for (const auto& [count, bytes] : {std::pair{2, 1'000'000}, {2000, 0}, {3, 3000}, {1, 30'000}, {150, 0}}) {
    mesh.send(count, bytes);
    std::int64_t bytes_per_end = 0;
    const bool is_small =
        eventually([&] { return (bytes_per_end = (heap_in_use() - before) / Mesh::link_ends) < 64 << 10; });
    CAPTURE(encrypted, count, bytes, bytes_per_end);
    REQUIRE(is_small);
    CHECK(bytes_per_end > 1024);
  }
}

}  // namespace
}  // namespace troupe::testing::idle_links
