#include "network/mesh.hpp"

#include <troupe/compute/network.hpp>
#include <troupe/runtime/error.hpp>

#include <gloo/common/error.h>
#include <gloo/transport/context.h>
#include <gloo/transport/tcp/device.h>

#include <algorithm>
#include <deque>
#include <vector>

namespace troupe::compute {
namespace {

constexpr std::chrono::milliseconds longest_connect = std::chrono::minutes{1};

/// Gloo matches a send with the receive of the same slot. No operation has the tag 0.
constexpr std::uint64_t tag_slot = 0;

/// One send and one receive, under way with one other rank.
class SendRecv {
 public:
  SendRecv(gloo::transport::Context& pairs, int peer, std::uint64_t slot, const Mesh::Buffers& buffers)
      : out_{pairs.createUnboundBuffer(buffers.out.data(), buffers.out.size())},
        in_{pairs.createUnboundBuffer(buffers.in.data(), buffers.in.size())},
        peer_{peer},
        slot_{slot} {}

  void start() const {
    in_->recv(peer_, slot_);
    out_->send(peer_, slot_);
  }

  void await(std::chrono::steady_clock::time_point deadline) const {
    const auto left = [&] {
      using std::chrono::milliseconds;
      return std::max(std::chrono::ceil<milliseconds>(deadline - std::chrono::steady_clock::now()),
                      milliseconds{1});
    };
    in_->waitRecv(left());
    out_->waitSend(left());
  }

 private:
  std::unique_ptr<gloo::transport::UnboundBuffer> out_;
  std::unique_ptr<gloo::transport::UnboundBuffer> in_;
  int peer_;
  std::uint64_t slot_;
};

/// Two ranks compare tags before they wait for data. If their sizes differed, Gloo would wait for ever.
struct PeerExchange {
  PeerExchange(gloo::transport::Context& pairs, int other, std::uint64_t own_tag,
               const Mesh::Buffers& buffers)
      : peer{other},
        tags{own_tag, 0},
        tag_exchange{
            pairs,
            peer,
            tag_slot,
            {as_writable_bytes(std::span{tags}.first(1)), as_writable_bytes(std::span{tags}.last(1))}},
        data{pairs, peer, own_tag, buffers} {}

  int peer;
  std::array<std::uint64_t, 2> tags;
  SendRecv tag_exchange;
  SendRecv data;
};

}  // namespace

Mesh::Mesh(const std::string& host, Rank rank, WorldSize world, std::chrono::milliseconds timeout)
    : rank_{rank},
      world_{world},
      timeout_{std::min<std::chrono::milliseconds>(timeout, std::chrono::years{10})} {
  if (rank.value >= world.value) {
    throw InvalidArgument{"a group of " + std::to_string(world.value) + " has no rank " +
                          std::to_string(rank.value)};
  }
  static_cast<void>(interface_of(host));  // For its plainer error.
  try {
    gloo::transport::tcp::attr where{host.c_str()};
    where.ai_family = AF_INET;
    pairs_ = gloo::transport::tcp::CreateDevice(where)->createContext(static_cast<int>(rank.value),
                                                                      static_cast<int>(world.value));
    // Gloo waits five times this for a connection. Every later wait has a time of its own.
    pairs_->setTimeout(std::min(timeout, longest_connect) / 5 + std::chrono::milliseconds{1});
    for (int peer = 0; peer < pairs_->size; ++peer) {
      if (peer == pairs_->rank) continue;
      // Read now: Gloo rewrites a pair's address as soon as the other rank connects.
      const std::vector<char> address = pairs_->createPair(peer)->address().bytes();
      introduction_.append(address.begin(), address.end());
    }
  } catch (const std::exception& error) {
    throw IoError{"rank " + std::to_string(rank.value) + " cannot listen on " + host + ": " + error.what()};
  }
}

void Mesh::connect(std::span<const std::string> introductions) {
  const std::string& own = introduction_;
  if (introductions.size() != world_.value || introductions[rank_.value] != own ||
      std::ranges::count(introductions, own.size(), &std::string::size) != std::ssize(introductions)) {
    throw InvalidArgument{"a group needs each rank's introduction, in rank order"};
  }
  for (std::size_t peer = 0; peer < world_.value; ++peer) {
    if (peer == rank_.value) continue;
    const std::size_t size = own.size() / (world_.value - 1);
    const std::string address =
        introductions[peer].substr((rank_.value - (rank_.value > peer ? 1 : 0)) * size, size);
    try {
      pairs_->getPair(static_cast<int>(peer))->connect({address.begin(), address.end()});
    } catch (const std::exception& error) {
      close_connections();
      throw PeerLost{"rank " + std::to_string(peer) +
                     " cannot be reached; it has died, or a firewall is in the way: " + error.what()};
    }
  }
}

void Mesh::close_connections() noexcept {
  for (int peer = 0; peer < pairs_->size; ++peer) {
    if (peer != pairs_->rank) pairs_->getPair(peer)->close();
  }
}

void Mesh::all_to_all(std::uint64_t tag, const std::function<Buffers(std::size_t peer)>& buffers_for) {
  const auto deadline = std::chrono::steady_clock::now() + timeout_;
  std::deque<PeerExchange> exchanges;
  int peer = 0;
  try {
    // Each rank begins with its next neighbour, so that they do not all send to the same one first.
    for (int distance = 1; distance < pairs_->size; ++distance) {
      peer = (pairs_->rank + distance) % pairs_->size;
      const PeerExchange& exchange =
          exchanges.emplace_back(*pairs_, peer, tag, buffers_for(static_cast<std::size_t>(peer)));
      exchange.tag_exchange.start();
      exchange.data.start();
    }
    for (const PeerExchange& exchange : exchanges) {
      peer = exchange.peer;
      exchange.tag_exchange.await(deadline);
      if (exchange.tags[1] == tag) continue;
      close_connections();
      throw InvalidArgument{"ranks " + std::to_string(rank_.value) + " and " + std::to_string(peer) +
                            " called different collective operations, or passed different sizes"};
    }
    for (const PeerExchange& exchange : exchanges) {
      peer = exchange.peer;
      exchange.data.await(deadline);
    }
  } catch (const gloo::Exception& error) {
    close_connections();
    throw PeerLost{"rank " + std::to_string(peer) +
                   (std::chrono::steady_clock::now() >= deadline
                        ? " has not answered within " + std::to_string(timeout_.count()) + " ms"
                        : std::string{" has died or left its group: "} + error.what())};
  }
}

}  // namespace troupe::compute
