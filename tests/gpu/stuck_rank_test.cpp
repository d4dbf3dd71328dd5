// A rank that is stuck inside CUDA or NCCL must end.

#include <troupe/gpu/watchdog.hpp>

#include <fcntl.h>
#include <unistd.h>
#include <catch2/catch.hpp>

#include <csignal>
#include <fstream>

#include "gpu/emulator/emulator.hpp"
#include "gpu/rank_processes.hpp"
#include "gpu/scoped_variable.hpp"
#include "support/scratch_folder.hpp"

namespace troupe::gpu {
namespace {

/// Runs ranks with the shortest grace, and keeps what rank 0 writes to standard error.
struct StuckRanks {
  testing::ScopedVariable grace{"TROUPE_STUCK_CALL_GRACE", "1"};
  testing::ScratchFolder folder;

  std::string run(std::size_t world, const std::function<void(const testing::RankProcess&)>& body) const {
    return testing::run_rank_processes(world, [&](const testing::RankProcess& self) {
      if (self.rank.value == 0) dup2(creat((folder / "errors").c_str(), 0600), STDERR_FILENO);
      body(self);
      return std::string{"returned"};
    })[0];
  }

  [[nodiscard]] std::string errors() const {
    std::string line;
    std::getline(std::ifstream{folder / "errors"}, line);
    return line;
  }
};

TEST_CASE_METHOD(StuckRanks, "a rank that is stuck in any call is ended, and says where",
                 "[WATCHDOG-1][failures]") {
  const auto [function, action] = GENERATE(table<const char*, const char*>({
      {"cudaMemsetAsync", "while clearing memory"},
      {"cudaEventRecord", "while recording an event"},
      {"cudaEventQuery", "while asking whether the GPU has finished"},
      {"cudaFree", "while freeing memory"},
      {"cudaStreamDestroy", "while closing the GPU"},
      {"ncclAllReduce", "while calling NCCL"},
      {"ncclCommDestroy", "while shutting NCCL down"},
  }));
  CAPTURE(function);
  const std::string outcome = run(1, [function = function](const testing::RankProcess& /*self*/) {
    const auto device = open_cuda_device();
    const std::vector<std::string> introductions{device->introduce({0})};
    const auto collective = device->join({0}, introductions, std::chrono::seconds{1});
    emulator::controls().hanging_function = function;
    testing::reduce_then_compute(*device, *collective);
  });
  CHECK(outcome.empty());
  CHECK_THAT(errors(), Catch::Contains(action));
}

TEST_CASE_METHOD(StuckRanks, "a rank without NCCL is ended too", "[WATCHDOG-1][failures]") {
  const std::string outcome = run(1, [](const testing::RankProcess& self) {
    emulator::controls().hanging_function = "cudaEventQuery";
    testing::reduce_then_compute(self.device, *self.device.alone(std::chrono::milliseconds{1}));
  });
  CHECK(outcome.empty());
  CHECK_THAT(errors(), Catch::Contains("has been stuck for 1 s"));
}

TEST_CASE_METHOD(StuckRanks, "once a rank has died, a stuck survivor does not wait out its timeout",
                 "[WATCHDOG-1][NCCL-3][failures]") {
  const char* function = GENERATE("cudaEventQuery", "ncclCommAbort", "ncclAllReduce");
  CAPTURE(function);
  const std::string outcome = run(2, [&](const testing::RankProcess& self) {
    const auto collective = self.device.join(self.rank, self.introductions, std::chrono::hours{1});
    testing::reduce_then_compute(self.device, *collective);
    if (self.rank.value == 1) raise(SIGKILL);
    emulator::controls().hanging_function = function;
    testing::reduce_then_compute(self.device, *collective);
  });
  CHECK(outcome.empty());
  CHECK_THAT(errors(), Catch::Contains("after an earlier failure"));
}

TEST_CASE_METHOD(StuckRanks, "once a wait has used up the timeout, the next call does not get it again",
                 "[WATCHDOG-1][failures]") {
  const std::string outcome = run(1, [](const testing::RankProcess& /*self*/) {
    Watchdog watchdog;
    watchdog.start(std::chrono::hours{1});
    watchdog.note_timeout(std::chrono::hours{1});
    const Watchdog::Call call{watchdog, "freeing memory"};
    pause();
  });
  CHECK(outcome.empty());
  CHECK_THAT(errors(), Catch::Contains("while freeing memory, after an earlier failure"));
}

TEST_CASE("a launch queue that fills with operations for a dead rank does not hold up the abort",
          "[NCCL-3][failures]") {
  const auto outcomes = testing::run_rank_processes(2, [](const testing::RankProcess& self) -> std::string {
    const auto collective = self.join();
    testing::reduce_then_compute(self.device, *collective);
    if (self.rank.value == 1) raise(SIGKILL);
    const compute::Buffer buffer = self.device.allocate(sizeof(float), compute::Memory::Device);
    const compute::Event event = self.device.make_event();
    // With 1,023 entries before it, the second operation fills the queue, and its marker has to wait.
    collective->all_reduce(buffer.tensor(compute::DType::F32, 1, 1));
    for (int entries = 2; entries < 1023; ++entries) self.device.record(compute::Stream::Collective, event);
    collective->all_reduce(buffer.tensor(compute::DType::F32, 1, 1));
    collective->synchronize(event);
    return "returned";
  });
  CHECK_THAT(outcomes[0], Catch::StartsWith("PeerLost: rank 1"));
}

TEST_CASE_METHOD(StuckRanks, "a rank that waits longer than the grace for a slow peer goes on",
                 "[failures]") {
  CHECK(run(2, [](const testing::RankProcess& self) {
          const auto collective = self.join();
          testing::reduce_then_compute(self.device, *collective);
          if (self.rank.value == 1) sleep(2);
          testing::reduce_then_compute(self.device, *collective, 3000);  // These block the host inside CUDA.
        }) == "returned");
}

TEST_CASE("a wrong grace is refused by name") {
  const testing::ScopedVariable grace{"TROUPE_STUCK_CALL_GRACE", GENERATE("0", "5s", "-1")};
  CHECK_THROWS_WITH(open_cuda_device(), Catch::StartsWith("TROUPE_STUCK_CALL_GRACE is '"));
}

}  // namespace
}  // namespace troupe::gpu
