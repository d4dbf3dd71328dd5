#include <troupe/compute/network.hpp>
#include <troupe/runtime/error.hpp>

#include "cpu/vector_math.hpp"
#include "network/mesh.hpp"
#include "network/operation_thread.hpp"

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

namespace troupe::compute {
namespace {

/// Each rank sends every other just what that one needs, which is as few bytes as a ring sends.
class NetworkCollective final : public Collective {
 public:
  explicit NetworkCollective(std::unique_ptr<Mesh> mesh)
      : Collective{mesh->rank(), mesh->world()},
        mesh_{std::move(mesh)},
        piece_{std::max(inbox_floats / world().value, few_floats)},
        inbox_(piece_ * world().value) {}

  void synchronize(Event /*event*/) override { thread_.await(thread_.last()); }
  void finish(Ticket ticket) override { thread_.await(ticket); }

  Ticket run_next_behind() override {
    next_is_async_ = true;
    return Ticket{static_cast<std::uint64_t>(thread_.last()) + 1};
  }

 protected:
  void queue_all_reduce(const Tensor& values) override {
    run([this, values] { run_all_reduce(values); });
  }
  void queue_reduce_scatter(const Tensor& whole, const Tensor& shard) override {
    run([this, whole, shard] { run_reduce_scatter(whole, shard); });
  }
  void queue_all_gather(const Tensor& shard, const Tensor& whole) override {
    run([this, shard, whole] { run_all_gather(shard, whole); });
  }
  [[nodiscard]] bool sums_bf16() const override { return true; }

 private:
  enum class Operation : std::uint8_t { AllReduce = 1, ReduceScatter, AllGather };

  static constexpr std::size_t inbox_floats = std::size_t{1} << 21U;
  static constexpr std::size_t few_floats = 1024;

  static std::uint64_t tag(Operation operation, const Tensor& whole) {
    return whole.bytes() << 8U | static_cast<std::uint8_t>(operation);
  }
  static std::span<std::byte> bytes_of(const Tensor& tensor) {
    return {static_cast<std::byte*>(tensor.data), tensor.bytes()};
  }
  [[nodiscard]] Tensor inbox_of(std::size_t sender, const Tensor& like) {
    return {&inbox_[sender * piece_], like.type, 1, like.size()};
  }

  void run(std::function<void()> operation) {
    const Ticket ticket = thread_.queue(std::move(operation));
    if (!std::exchange(next_is_async_, false)) thread_.await(ticket);
  }

  void add_inbox(std::size_t sender, const Tensor& total) {
    math_.accumulate(&inbox_[sender * piece_], total);
  }

  void run_all_reduce(const Tensor& values) {
    const std::size_t direct = values.size() <= few_floats ? values.size() : values.size() % world().value;
    if (direct < values.size()) {
      const Tensor divided = values.slice(direct, values.size() - direct);
      run_reduce_scatter(divided, shard_of(divided));
      run_all_gather(shard_of(divided), divided);
    }
    for (std::size_t first = 0; first < direct; first += piece_) {
      const Tensor part = values.slice(first, std::min(piece_, direct - first));
      mesh_->all_to_all(tag(Operation::AllReduce, values), [&](std::size_t peer) {
        return Mesh::Buffers{bytes_of(part), bytes_of(inbox_of(peer, part))};
      });
      std::memcpy(inbox_of(rank().value, part).data, part.data, part.bytes());
      std::memcpy(part.data, inbox_.data(), part.bytes());
      for (std::size_t sender = 1; sender < world().value; ++sender) add_inbox(sender, part);
    }
  }

  void run_reduce_scatter(const Tensor& whole, const Tensor& shard) {
    if (const void* own = shard_of(whole).data; own != shard.data)
      std::memcpy(shard.data, own, shard.bytes());
    for (std::size_t first = 0; first < shard.size(); first += piece_) {
      const std::size_t count = std::min(piece_, shard.size() - first);
      mesh_->all_to_all(tag(Operation::ReduceScatter, whole), [&](std::size_t peer) {
        return Mesh::Buffers{bytes_of(whole.slice(peer * shard.size() + first, count)),
                             bytes_of(inbox_of(peer, shard.slice(first, count)))};
      });
      for (std::size_t sender = 0; sender < world().value; ++sender) {
        if (sender != rank().value) add_inbox(sender, shard.slice(first, count));
      }
    }
  }

  void run_all_gather(const Tensor& shard, const Tensor& whole) {
    if (void* own = shard_of(whole).data; own != shard.data) std::memcpy(own, shard.data, shard.bytes());
    mesh_->all_to_all(tag(Operation::AllGather, whole), [&](std::size_t peer) {
      return Mesh::Buffers{bytes_of(shard), bytes_of(whole.slice(peer * shard.size(), shard.size()))};
    });
  }

  std::unique_ptr<Mesh> mesh_;
  const VectorMath& math_ = vector_math();
  std::size_t piece_;  ///< The most floats that one rank's part of the inbox holds.
  std::vector<float> inbox_;
  bool next_is_async_ = false;
  OperationThread thread_;  ///< Last, because its operations use the rest.
};

}  // namespace

NetworkSeat::NetworkSeat(const std::string& host, Rank rank, WorldSize world,
                         std::chrono::milliseconds timeout) {
  OperationThread maker;  // Gloo's own thread takes over its blocked signals.
  maker.await(maker.queue([&] { mesh_ = std::make_unique<Mesh>(host, rank, world, timeout); }));
  introduction_ = mesh_->introduction();
}

NetworkSeat::~NetworkSeat() = default;

std::unique_ptr<Collective> NetworkSeat::join(std::span<const std::string> introductions) {
  std::unique_ptr<Mesh> mesh = std::move(mesh_);
  if (!mesh) throw AlreadyExists{"this seat has already joined a group"};
  mesh->connect(introductions);
  return std::make_unique<NetworkCollective>(std::move(mesh));
}

std::string interface_of(const std::string& host) {
  const addrinfo wanted{.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &wanted, &found); error != 0) {
    throw NotFound{"cannot find the address of " + host + ": " + gai_strerror(error)};
  }
  const auto number_of = [](const sockaddr* address) {
    return ntohl(reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr);
  };
  const std::uint32_t number = number_of(found->ai_addr);
  freeaddrinfo(found);

  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) throw_errno("cannot list the network interfaces");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> list{first, &freeifaddrs};
  const auto is_loopback = [](std::uint32_t address) { return address >> 24U == IN_LOOPBACKNET; };
  for (const ifaddrs* next = first; next != nullptr; next = next->ifa_next) {
    if (next->ifa_addr == nullptr || next->ifa_addr->sa_family != AF_INET) continue;
    const std::uint32_t own = number_of(next->ifa_addr);
    if (own == number || (is_loopback(own) && is_loopback(number))) return next->ifa_name;
  }
  throw NotFound{
      "ranks talk through the address that their node advertises, but no interface of this machine has " +
      host};
}

}  // namespace troupe::compute
