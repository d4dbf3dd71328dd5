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

/// Gloo matches a send with the receive of the same slot. No operation has the purpose 0.
constexpr std::uint64_t purpose_slot = 0;

/// One send and one receive, under way with one other rank.
class Crossing {
 public:
  Crossing(gloo::transport::Context& pairs, int peer, std::uint64_t slot, const Mesh::Parcels& parcels)
      : out_{pairs.createUnboundBuffer(parcels.out.data(), parcels.out.size())},
        in_{pairs.createUnboundBuffer(parcels.in.data(), parcels.in.size())},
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

/// A rank first hears what the other is about to do, because Gloo would wait for a size that never comes.
struct PeerSwap {
  PeerSwap(gloo::transport::Context& pairs, int other, std::uint64_t own_purpose,
           const Mesh::Parcels& parcels)
      : peer{other},
        purposes{own_purpose, 0},
        heralds{pairs,
                peer,
                purpose_slot,
                {as_writable_bytes(std::span{purposes}.first(1)),
                 as_writable_bytes(std::span{purposes}.last(1))}},
        data{pairs, peer, own_purpose, parcels} {}

  int peer;
  std::array<std::uint64_t, 2> purposes;
  Crossing heralds;
  Crossing data;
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
      hang_up();
      throw PeerLost{"rank " + std::to_string(peer) +
                     " cannot be reached; it has died, or a firewall is in the way: " + error.what()};
    }
  }
}

void Mesh::hang_up() noexcept {
  for (int peer = 0; peer < pairs_->size; ++peer) {
    if (peer != pairs_->rank) pairs_->getPair(peer)->close();
  }
}

void Mesh::swap(std::uint64_t purpose, const std::function<Parcels(std::size_t peer)>& parcels_for) {
  const auto deadline = std::chrono::steady_clock::now() + timeout_;
  std::deque<PeerSwap> swaps;
  int peer = 0;
  try {
    // Each rank begins with its next neighbour, so that they do not all send to the same one first.
    for (int distance = 1; distance < pairs_->size; ++distance) {
      peer = (pairs_->rank + distance) % pairs_->size;
      const PeerSwap& swap =
          swaps.emplace_back(*pairs_, peer, purpose, parcels_for(static_cast<std::size_t>(peer)));
      swap.heralds.start();
      swap.data.start();
    }
    for (const PeerSwap& swap : swaps) {
      peer = swap.peer;
      swap.heralds.await(deadline);
      if (swap.purposes[1] == purpose) continue;
      hang_up();
      throw InvalidArgument{"ranks " + std::to_string(rank_.value) + " and " + std::to_string(peer) +
                            " called different collective operations, or passed different sizes"};
    }
    for (const PeerSwap& swap : swaps) {
      peer = swap.peer;
      swap.data.await(deadline);
    }
  } catch (const gloo::Exception& error) {
    hang_up();
    throw PeerLost{"rank " + std::to_string(peer) +
                   (std::chrono::steady_clock::now() >= deadline
                        ? " has not answered within " + std::to_string(timeout_.count()) + " ms"
                        : std::string{" has died or left its group: "} + error.what())};
  }
}

}  // namespace troupe::compute
