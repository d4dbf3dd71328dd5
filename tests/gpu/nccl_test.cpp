// The real NCCL Collective, against the stand-in library.

#include <troupe/runtime/error.hpp>

#include <fmt/core.h>
#include <nccl.h>
#include <catch2/catch.hpp>

#include <csignal>
#include <sstream>

#include "gpu/emulator/emulator.hpp"
#include "gpu/rank_processes.hpp"
#include "gpu/scoped_variable.hpp"
#include "support/scratch_folder.hpp"
#include "train/tiny_run.hpp"

namespace troupe::gpu {
namespace {

using namespace std::chrono_literals;
using Catch::Contains;
using Catch::StartsWith;
using testing::RankProcess;
using testing::reduce_then_compute;
using testing::run_rank_processes;

TEST_CASE("sharded steps over NCCL give PyTorch's numbers", "[NCCL-1][ENGINE-1]") {
  const std::size_t world = GENERATE(2U, 3U);
  const std::size_t stage = GENERATE(0U, 1U, 2U, 3U);
  CAPTURE(world, stage);
  const testing::TinyRun run{.steps = 3, .zero_stage = stage, .micro_batch = world == 2 ? 2U : 0U};
  const std::vector<std::string> outcomes = run_rank_processes(world, [&](const RankProcess& self) {
    const std::size_t shutdowns = emulator::counts().nccl_clean_shutdowns;
    std::string text;
    const std::vector<train::StepResult> results = run.run(self.device, *self.join());
    for (const train::StepResult& result : results)
      text += fmt::format("{} {} ", result.loss, result.gradient_norm);
    return text + (emulator::counts().nccl_clean_shutdowns > shutdowns ? "shut down" : "aborted");
  });

  CAPTURE(outcomes);
  CHECK(outcomes == std::vector(world, outcomes[0]));
  CHECK_THAT(outcomes[0], Catch::EndsWith("shut down"));
  std::vector<train::StepResult> results(run.steps);
  std::istringstream text{outcomes[0]};
  for (train::StepResult& result : results) text >> result.loss >> result.gradient_norm;
  testing::check_against_pytorch(results);
}

TEST_CASE("when a rank dies, the survivors abort and name it", "[NCCL-2][failures]") {
  // 3000 kernels fill the launch queue, which blocks the host inside CUDA.
  const auto [joins, kernels] = GENERATE(table<bool, int>({{false, 1}, {true, 1}, {true, 3000}}));
  const std::vector<std::string> outcomes =
      run_rank_processes(3, [&, joins = joins, kernels = kernels](const RankProcess& self) {
        if (self.rank.value == 1 && !joins) raise(SIGKILL);
        auto collective = self.join();
        const std::size_t aborts = emulator::counts().nccl_aborts;
        try {
          reduce_then_compute(self.device, *collective);
          if (self.rank.value == 1) raise(SIGKILL);
          reduce_then_compute(self.device, *collective, kernels);
        } catch (const PeerLost& error) {
          collective.reset();  // The watcher may still be aborting.
          return fmt::format("{} after {} abort", error.what(), emulator::counts().nccl_aborts - aborts);
        }
        return std::string{"no failure"};
      });
  CHECK(outcomes[1].empty());
  CHECK_THAT(outcomes[0], StartsWith("rank 1 (process ") && Contains(" died after 1 abort"));
  CHECK(outcomes[2] == outcomes[0]);
}

TEST_CASE("a rank that lives but never answers meets the deadline", "[failures]") {
  const bool joins = GENERATE(false, true);
  const std::vector<std::string> outcomes = run_rank_processes(2, [&](const RankProcess& self) {
    if (self.rank.value == 0) {
      reduce_then_compute(self.device, *self.device.join(self.rank, self.introductions, 200ms));
    } else if (joins) {
      std::ignore = self.device.join(self.rank, self.introductions, 200ms);
    }
    return std::string{"returned"};
  });
  CHECK_THAT(outcomes[0],
             StartsWith("PeerLost: rank 1 (process ") && Contains("has not answered for 200 ms"));
}

TEST_CASE("an error that NCCL reports fails the group for good", "[failures]") {
  const auto device = open_cuda_device();
  const std::vector<std::string> introductions{device->introduce({0})};
  const auto collective = device->join({0}, introductions, 2min);
  reduce_then_compute(*device, *collective);
  emulator::controls().nccl_async_error = ncclRemoteError;
  CHECK_THROWS_AS(reduce_then_compute(*device, *collective), PeerLost);
  emulator::controls().nccl_async_error = ncclSuccess;
  CHECK_THROWS_AS(reduce_then_compute(*device, *collective), PeerLost);
  CHECK_THROWS_AS(collective->synchronize(device->make_event()), PeerLost);
}

std::string reduce_and_tell_cumem_setting(const RankProcess& self) {
  reduce_then_compute(self.device, *self.join());
  const char* setting = std::getenv("NCCL_CUMEM_HOST_ENABLE");
  return setting ? setting : "unset";
}

TEST_CASE("NCCL is kept from cuMem host buffers only on a machine whose GPUs lack peer access") {
  // The third GPU takes no part, but the ranks of other groups must come to the same choice.
  const auto [gpus, expected] =
      GENERATE(table<const char*, std::string>({{"hh", "unset"}, {"pp", "0"}, {"hhp", "0"}}));
  const testing::ScopedVariable machine{"STAND_IN_GPUS", gpus};
  CHECK(run_rank_processes(2, reduce_and_tell_cumem_setting) == std::vector(2, expected));
}

TEST_CASE("a site that insists on cuMem host buffers is told the remedy for Cuda failure 217") {
  testing::ScratchFolder folder;
  const std::string file = folder.write("nccl.conf", "NCCL_CUMEM_HOST_ENABLE=1\n");
  const testing::ScopedVariable config{"NCCL_CONF_FILE", file.c_str()};
  const testing::ScopedVariable machine{"STAND_IN_GPUS", "pp"};
  CHECK_THAT(run_rank_processes(2, reduce_and_tell_cumem_setting)[0],
             Contains("Cuda failure 217") && Contains("set NCCL_CUMEM_HOST_ENABLE=0"));
}

TEST_CASE("ranks that cannot form a group are refused by name") {
  const auto first = open_cuda_device(0);
  const auto second = open_cuda_device(1);
  const auto join = [&](const std::vector<std::string>& introductions) {
    return first->join({0}, introductions, 1min);
  };
  const std::string leader = first->introduce({0});

  CHECK_THROWS_WITH(join({leader, second->introduce({1}), first->introduce({2})}),
                    StartsWith("ranks 0 and 2 are both on GPU-00000000"));
  CHECK_THROWS_WITH(join({second->introduce({1}), leader}), Contains("rank order"));
  CHECK_THROWS_WITH(join({first->introduce({1})}), Contains("not rank 0's"));
  CHECK_THROWS_WITH(join({leader, "hello"}), Contains("rank 1's introduction"));
  CHECK_THROWS_AS(join({}), InvalidArgument);

  emulator::controls().nccl_version_offset = 1;
  const std::string newer = second->introduce({1});
  emulator::controls().nccl_version_offset = 0;
  CHECK_THROWS_WITH(join({leader, newer}),
                    StartsWith("rank 0 on ") && Contains("and rank 1 on ") &&
                        Contains(fmt::format("NCCL {}.{}.{};", NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH + 1)));
}

}  // namespace
}  // namespace troupe::gpu
