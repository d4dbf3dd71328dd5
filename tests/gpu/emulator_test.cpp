// The emulator is only worth what it catches, so these plant bugs for it.

#include <catch2/catch.hpp>

#include <array>
#include <cmath>
#include <thread>

#include "gpu/emulator/blocks.hpp"
#include "gpu/emulator/emulator.hpp"
#include "handles.hpp"

namespace troupe::emulator {
namespace {

TEST_CASE("the emulator shows a missing barrier") {
  const bool barrier = GENERATE(true, false);
  int unwritten_reads = 0;
  const bool sound = run_grid({2, 64, 64}, [&] {
    running.shared[running.thread.x] = 1;
    if (barrier) block_barrier();
    if (std::isnan(running.shared[63 - running.thread.x])) ++unwritten_reads;
  });
  CHECK(sound);
  CHECK(unwritten_reads == (barrier ? 0 : 64));
}

TEST_CASE("the emulator shuffles, and refuses a shuffle that a lane has left") {
  std::array<float, 32> received{};
  const auto exchange = [&] {
    received.at(running.thread.x) = shuffle_xor(static_cast<float>(running.thread.x), 5);
  };
  CHECK_FALSE(run_grid({1, 32}, [&] {
    if (running.thread.x != 7) exchange();
  }));
  CHECK(run_grid({1, 32}, exchange));
  CHECK(received[3] == 6);
}

TEST_CASE("the emulator shows a missing wait between streams") {
  const bool waits = GENERATE(true, false);
  int value = 0;
  int seen = 0;
  // Whichever is made first runs first, unless the order is reversed.
  const std::array streams{gpu::make_stream(gpu::Priority::Normal), gpu::make_stream(gpu::Priority::Normal)};
  cudaStream_t reader = streams.at(controls().reversed ? 1 : 0).get();
  cudaStream_t writer = streams.at(controls().reversed ? 0 : 1).get();
  const auto event = gpu::make_cuda_event();

  enqueue(writer, [&] { return (value = 1) != 0; });
  cudaEventRecord(event.get(), writer);
  if (waits) cudaStreamWaitEvent(reader, event.get(), 0);
  enqueue(reader, [&] { return (seen = value) >= 0; });
  cudaEventRecord(event.get(), reader);
  REQUIRE(cudaEventQuery(event.get()) == cudaSuccess);
  CHECK(seen == (waits ? 1 : 0));
}

TEST_CASE("the emulator runs captured work only when it is launched, and forbids what CUDA forbids") {
  const bool by_own_thread = GENERATE(true, false);
  const auto stream = gpu::make_stream(gpu::Priority::Normal);
  const auto event = gpu::make_cuda_event();
  int runs = 0;
  REQUIRE(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeThreadLocal) == cudaSuccess);
  enqueue(stream.get(), [&] { return ++runs != 0; });
  cudaError_t asked = cudaSuccess;
  const auto ask = [&] { asked = cudaEventQuery(event.get()); };
  by_own_thread ? ask() : std::thread{ask}.join();
  CHECK(asked == (by_own_thread ? cudaErrorStreamCaptureUnsupported : cudaSuccess));

  cudaGraph_t graph = nullptr;
  CHECK(cudaStreamEndCapture(stream.get(), &graph) ==
        (by_own_thread ? cudaErrorStreamCaptureInvalidated : cudaSuccess));
  REQUIRE((graph == nullptr) == by_own_thread);
  if (graph) {
    cudaGraphExec_t executable = nullptr;
    cudaGraphInstantiateWithFlags(&executable, graph, 0);
    cudaGraphDestroy(graph);
    for (int launch = 0; launch < 3; ++launch) cudaGraphLaunch(executable, stream.get());
    cudaGraphExecDestroy(executable);
  }
  wait_for_all_streams();
  CHECK(runs == (by_own_thread ? 0 : 3));
}

}  // namespace
}  // namespace troupe::emulator
