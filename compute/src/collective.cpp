#include <troupe/compute/collective.hpp>
#include <troupe/runtime/error.hpp>

namespace troupe::compute {

Collective::Collective(Rank rank, WorldSize world) : rank_{rank}, world_{world} {
  if (rank.value >= world.value) {
    throw InvalidArgument{"a group of " + std::to_string(world.value) + " has no rank " +
                          std::to_string(rank.value)};
  }
}

Tensor Collective::shard_of(const Tensor& whole) const {
  if (whole.size() % world_.value != 0) {
    throw InvalidArgument{to_string(whole) + " does not divide among " + std::to_string(world_.value) +
                          " ranks; pad it"};
  }
  const std::size_t length = whole.size() / world_.value;
  return whole.slice(rank_.value * length, length);
}

void Collective::check_summable(const Tensor& tensor) const {
  if (tensor.type == DType::F32 || (tensor.type == DType::BF16 && sums_bf16())) return;
  throw InvalidArgument{std::string{"these ranks sum only f32"} + (sums_bf16() ? " and bf16" : "") +
                        ", not " + to_string(tensor)};
}

void Collective::check_shard(const Tensor& shard, const Tensor& whole) const {
  if (shard.type != whole.type || shard.size() != shard_of(whole).size()) {
    throw InvalidArgument{to_string(shard) + " is not one of " + std::to_string(world_.value) +
                          " shards of " + to_string(whole)};
  }
}

void Collective::all_reduce(const Tensor& values) {
  check_summable(values);
  if (values.size() != 0) queue_all_reduce(values);
}

void Collective::reduce_scatter(const Tensor& whole, const Tensor& shard) {
  check_summable(whole);
  check_shard(shard, whole);
  if (whole.size() != 0) queue_reduce_scatter(whole, shard);
}

void Collective::all_gather(const Tensor& shard, const Tensor& whole) {
  check_shard(shard, whole);
  if (whole.size() != 0) queue_all_gather(shard, whole);
}

}  // namespace troupe::compute
