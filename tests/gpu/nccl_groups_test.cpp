// Several groups on one device, as tensor parallelism has them.

#include <troupe/runtime/error.hpp>

#include <fmt/core.h>
#include <nccl.h>
#include <catch2/catch.hpp>

#include <csignal>

#include "compute/twin_trial.hpp"
#include "gpu/emulator/emulator.hpp"
#include "gpu/rank_processes.hpp"
#include "gpu/scoped_variable.hpp"

namespace troupe::gpu {
namespace {

/// Neighbouring ranks of the gang form a tensor group, and those at the same place in theirs a data group.
struct RankMesh {
  RankMesh(const testing::RankProcess& self, std::size_t tensor_ranks)
      : device{self.device}, trial{device, compute::DType::F32, 0}, gang{self.join()} {
    const std::size_t rank = self.rank.value;
    tensor = join_part(rank / tensor_ranks * tensor_ranks, 1, tensor_ranks);
    data = join_part(rank % tensor_ranks, tensor_ranks, gang->world().value / tensor_ranks);
  }

  /// Every rank of the gang calls this. The introductions travel through the gang.
  std::unique_ptr<compute::Collective> join_part(std::size_t first, std::size_t step, std::size_t count) {
    constexpr std::size_t longest = 1024;
    const compute::Rank own{(gang->rank().value - first) / step};
    const std::string introduction = device.introduce(own);
    std::vector<float> letters(introduction.begin(), introduction.end());
    letters.resize(longest);
    const compute::Tensor all = trial.working(gang->world().value, longest);
    gang->all_gather(trial.upload(compute::DType::F32, 1, longest, letters), all);
    finish(*gang);

    std::vector<std::string> introductions(count);
    for (std::size_t member = 0; member < count; ++member) {
      for (const float letter : trial.download(all.slice_rows(first + member * step, 1))) {
        if (letter != 0) introductions[member] += static_cast<char>(letter);
      }
    }
    return device.join(own, introductions, std::chrono::minutes{2});
  }

  void finish(compute::Collective& through) const {
    device.record(compute::Stream::Collective, done);
    through.synchronize(done);
  }

  /// Closes the groups, and tells how.
  std::string close() {
    data.reset();
    tensor.reset();
    gang.reset();
    return fmt::format("{} clean, {} aborted", emulator::counts().nccl_clean_shutdowns - earlier_shutdowns,
                       emulator::counts().nccl_aborts - earlier_aborts);
  }

  std::size_t earlier_shutdowns = emulator::counts().nccl_clean_shutdowns;
  std::size_t earlier_aborts = emulator::counts().nccl_aborts;
  CudaDevice& device;
  compute::Event done = device.make_event();
  testing::Trial trial;
  std::unique_ptr<compute::Collective> gang;
  std::unique_ptr<compute::Collective> tensor;
  std::unique_ptr<compute::Collective> data;
};

TEST_CASE("a device sums in three groups at once, in fp32 and bf16", "[NCCL-1]") {
  const std::size_t tensor_ranks = GENERATE(1U, 2U, 4U);
  const testing::ScopedVariable machine{"STAND_IN_GPUS", "hhhh"};
  const auto outcomes = testing::run_rank_processes(4, [&](const testing::RankProcess& self) {
    RankMesh mesh{self, tensor_ranks};
    const auto own_bit = static_cast<float>(1U << self.rank.value);
    const compute::Tensor in_tensor = mesh.trial.upload(compute::DType::BF16, 1, 3, std::vector(3, own_bit));
    const compute::Tensor in_data = mesh.trial.upload(compute::DType::BF16, 1, 4, std::vector(4, own_bit));
    const compute::Tensor in_gang = mesh.trial.upload(compute::DType::F32, 1, 1, {own_bit});
    mesh.tensor->all_reduce(in_tensor);
    mesh.data->reduce_scatter(in_data, mesh.data->shard_of(in_data));
    mesh.gang->all_reduce(in_gang);
    mesh.data->all_gather(mesh.data->shard_of(in_data), in_data);
    mesh.finish(*mesh.tensor);
    const std::string sums =
        fmt::format("{} {} {}", mesh.trial.download(in_tensor).back(), mesh.trial.download(in_data).back(),
                    mesh.trial.download(in_gang).back());
    return sums + "; " + mesh.close();
  });
  for (std::size_t rank = 0; rank < 4; ++rank) {
    unsigned tensor_bits = 0;
    unsigned data_bits = 0;
    for (std::size_t other = 0; other < 4; ++other) {
      if (other / tensor_ranks == rank / tensor_ranks) tensor_bits |= 1U << other;
      if (other % tensor_ranks == rank % tensor_ranks) data_bits |= 1U << other;
    }
    CHECK(outcomes[rank] == fmt::format("{} {} 15; 3 clean, 0 aborted", tensor_bits, data_bits));
  }
}

TEST_CASE("a killed rank ends every other's wait, whichever group that is in", "[NCCL-2][NCCL-4][failures]") {
  // With tensor groups of 2, rank 0 shares only the gang with rank 3, and waits for ranks that stay alive.
  const auto [tensor_ranks, waits_through] =
      GENERATE(table<std::size_t, std::unique_ptr<compute::Collective> RankMesh::*>(
          {{2, &RankMesh::tensor}, {2, &RankMesh::gang}, {4, &RankMesh::data}}));
  const testing::ScopedVariable machine{"STAND_IN_GPUS", "hhhh"};
  const auto outcomes = testing::run_rank_processes(
      4, [tensor_ranks = tensor_ranks, through = waits_through](const testing::RankProcess& self) {
        RankMesh mesh{self, tensor_ranks};
        const compute::Tensor value = mesh.trial.working(1, 1);
        try {
          mesh.gang->all_reduce(value);
          if (self.rank.value == 3) {
            mesh.finish(*mesh.gang);  // So the others have joined all their groups.
            raise(SIGKILL);
          }
          mesh.tensor->all_reduce(value);
          mesh.data->all_reduce(value);
          mesh.finish(*(mesh.*through));
        } catch (const PeerLost& error) {
          return error.what() + ("; " + mesh.close());
        }
        return std::string{"no failure"};
      });
  for (std::size_t rank = 0; rank < 3; ++rank) {
    CAPTURE(tensor_ranks, rank);
    CHECK_THAT(outcomes[rank],
               Catch::StartsWith("rank 3 (process ") && Catch::EndsWith(" died; 0 clean, 3 aborted"));
  }
}

TEST_CASE("a failure reaches a group without NCCL, but not a group that is made after it",
          "[NCCL-4][failures]") {
  const auto device = open_cuda_device();
  const auto join_alone = [&] {
    return device->join({0}, std::vector{device->introduce({0})}, std::chrono::minutes{2});
  };
  const auto lone = device->alone(std::chrono::minutes{2});
  const auto failing = join_alone();
  emulator::controls().nccl_async_error = ncclRemoteError;
  CHECK_THROWS_AS(testing::reduce_then_compute(*device, *failing), PeerLost);
  emulator::controls().nccl_async_error = ncclSuccess;
  CHECK_THROWS_AS(testing::reduce_then_compute(*device, *lone), PeerLost);
  CHECK_NOTHROW(testing::reduce_then_compute(*device, *join_alone()));
}

}  // namespace
}  // namespace troupe::gpu
