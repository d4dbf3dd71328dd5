#include <troupe/compute/shared_memory.hpp>
#include <troupe/runtime/error.hpp>

#include "cpu/exchange.hpp"
#include "cpu/vector_math.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

namespace troupe::compute {
namespace {

class SharedMemoryCollective final : public Collective {
 public:
  SharedMemoryCollective(Rank rank, std::unique_ptr<Exchange> exchange)
      : Collective{rank, exchange->world()}, exchange_{std::move(exchange)} {}

  void synchronize(Event /*event*/) override {}

 protected:
  void queue_all_reduce(const Tensor& values) override {
    if (world().value == 1) return;
    // Dividing the additions among the ranks takes a second barrier, which pays only for many values.
    const std::size_t direct = values.size() <= few_values ? values.size() : values.size() % world().value;
    if (direct < values.size()) {
      const Tensor divided = values.slice(direct, values.size() - direct);
      queue_reduce_scatter(divided, shard_of(divided));
      queue_all_gather(shard_of(divided), divided);
    }
    if (direct == 0) return;
    const Tensor sums = values.slice(0, direct);
    std::memcpy(exchange_->outbox(), sums.data, sums.bytes());
    barrier(Operation::AllReduce, values);
    std::memcpy(sums.data, exchange_->inbox(0), sums.bytes());
    for (std::size_t sender = 1; sender < world().value; ++sender)
      math_.accumulate(exchange_->inbox(sender), sums);
  }

  void queue_reduce_scatter(const Tensor& whole, const Tensor& shard) override {
    const std::size_t own = rank().value;
    const std::size_t piece = Exchange::box_bytes / sizeof(float) / world().value;
    const std::size_t piece_bytes = piece * sizeof(float);
    for (std::size_t first = 0; first < shard.size(); first += piece) {
      const Tensor sums = shard.slice(first, std::min(piece, shard.size() - first));
      const auto terms_for = [&](std::size_t receiver) {
        return whole.slice(receiver * shard.size() + first, 0).data;
      };
      for (std::size_t receiver = 0; receiver < world().value; ++receiver) {
        if (receiver != own)
          std::memcpy(exchange_->outbox() + receiver * piece_bytes, terms_for(receiver), sums.bytes());
      }
      barrier(Operation::ReduceScatter, whole);
      if (sums.data != terms_for(own)) std::memcpy(sums.data, terms_for(own), sums.bytes());
      for (std::size_t sender = 0; sender < world().value; ++sender) {
        if (sender != own) math_.accumulate(exchange_->inbox(sender) + own * piece_bytes, sums);
      }
    }
  }

  [[nodiscard]] bool sums_bf16() const override { return true; }

  void queue_all_gather(const Tensor& shard, const Tensor& whole) override {
    if (void* own = shard_of(whole).data; own != shard.data) std::memcpy(own, shard.data, shard.bytes());
    if (world().value == 1) return;
    for (std::size_t first = 0; first < shard.bytes(); first += Exchange::box_bytes) {
      const std::size_t count = std::min(Exchange::box_bytes, shard.bytes() - first);
      std::memcpy(exchange_->outbox(), static_cast<const std::byte*>(shard.data) + first, count);
      barrier(Operation::AllGather, whole);
      for (std::size_t sender = 0; sender < world().value; ++sender) {
        if (sender == rank().value) continue;
        std::memcpy(static_cast<std::byte*>(whole.data) + sender * shard.bytes() + first,
                    exchange_->inbox(sender), count);
      }
    }
  }

 private:
  enum class Operation : std::uint8_t { AllReduce, ReduceScatter, AllGather };

  static constexpr std::size_t few_values = 1024;

  void barrier(Operation operation, const Tensor& whole) {
    exchange_->barrier(whole.bytes() << 8U | static_cast<std::uint8_t>(operation));
  }

  std::unique_ptr<Exchange> exchange_;
  const VectorMath& math_ = vector_math();
};

}  // namespace

SharedMemoryGroup::SharedMemoryGroup(WorldSize world)
    : descriptor_{memfd_create("troupe-ranks", MFD_CLOEXEC)} {
  if (descriptor_ < 0) throw_errno("cannot make shared memory for the ranks");
  try {
    address_ = Exchange::prepare(descriptor_, world);
  } catch (...) {
    close(descriptor_);
    throw;
  }
}

SharedMemoryGroup::~SharedMemoryGroup() { close(descriptor_); }

std::unique_ptr<Collective> SharedMemoryGroup::join(const std::string& address, Rank rank,
                                                    std::chrono::milliseconds timeout) {
  return std::make_unique<SharedMemoryCollective>(rank, std::make_unique<Exchange>(address, rank, timeout));
}

}  // namespace troupe::compute
