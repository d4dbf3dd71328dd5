// When Replay uses a CUDA graph, and what happens when it cannot.

#include <troupe/compute/ops/matmul.hpp>
#include <troupe/compute/ops/replay.hpp>
#include <troupe/gpu/cuda.hpp>
#include <troupe/runtime/error.hpp>

#include <catch2/catch.hpp>

#include "compute/twin_trial.hpp"
#include "gemm.hpp"
#include "gpu/emulator/emulator.hpp"
#include "gpu/scoped_variable.hpp"
#include "gpu/warnings.hpp"

namespace troupe::gpu {
namespace {

/// Each body adds 1 to a total on the GPU, and then does something more.
struct ReplayedCounter {
  testing::Warnings warnings;
  std::unique_ptr<CudaDevice> device = open_cuda_device(0, warnings.listener());
  testing::Trial trial{*device, compute::DType::F32, 0};
  compute::Tensor one = trial.upload(compute::DType::F32, 1, 1, {1});
  compute::Tensor total = trial.upload(compute::DType::F32, 1, 1, {0});
  std::unique_ptr<compute::Recording> recording;
  std::size_t body_calls = 0;
  std::size_t earlier_launches = emulator::counts().graph_launches;

  void replay(std::size_t times, const std::function<void()>& more = [] {}) {
    const std::function<void()> body = [&] {
      ++body_calls;
      device->run(compute::Add{one, total});
      more();
    };
    for (std::size_t time = 0; time < times; ++time) device->run(compute::Replay{&recording, &body});
  }

  [[nodiscard]] float count() { return trial.download(total).at(0); }
  [[nodiscard]] std::size_t launches() const { return emulator::counts().graph_launches - earlier_launches; }
};

TEST_CASE_METHOD(ReplayedCounter, "a body runs plainly, is then captured, and is then only launched") {
  replay(1);
  CHECK(launches() == 0);
  replay(1);
  CHECK(launches() == 1);
  const std::size_t creations = emulator::counts().creations;
  replay(3);
  CHECK(emulator::counts().creations == creations);
  recording.reset();  // Its launches are still queued.
  CHECK(count() == 5);
  CHECK(body_calls == 2);
  CHECK(launches() == 4);
  CHECK(warnings.heard.empty());
}

TEST_CASE_METHOD(ReplayedCounter, "a body that a graph cannot hold runs plainly, with one warning") {
  const compute::Event event = device->make_event();
  const compute::Tensor spare = trial.working(1, 1);
  float on_host = 0;
  const std::array<std::pair<const char*, std::function<void()>>, 7> deeds{{
      {"cannot allocate", [&] { std::ignore = device->allocate(1, compute::Memory::Device); }},
      {"CUDA error 900", [&] { device->synchronize(event, std::chrono::minutes{1}); }},
      {"CUDA error 901", [] { cudaStreamQuery(nullptr); }},  // It breaks the capture, and throws nothing.
      {"records an event", [&] { device->record(compute::Stream::Compute, event); }},
      {"waits for an event", [&] { device->wait(compute::Stream::Compute, event); }},
      {"another stream", [&] { device->copy(compute::Stream::Transfer, one, spare); }},
      {"host memory", [&] { device->copy(compute::Stream::Compute, one, {&on_host, one.type, 1, 1}); }},
  }};
  const auto& [reason, deed] = deeds.at(GENERATE(range(0U, 7U)));
  replay(4, deed);
  recording.reset();
  replay(3, deed);
  CHECK(count() == 7);
  CHECK(launches() == 0);
  REQUIRE(warnings.heard.size() == 1);
  CHECK_THAT(warnings.heard[0], Catch::Contains("CUDA graph") && Catch::Contains(reason));
}

TEST_CASE_METHOD(ReplayedCounter,
                 "a body that throws during capture has its effect, and is captured next time") {
  replay(1);
  CHECK_THROWS_WITH(replay(1, [] { throw InvalidArgument{"the body's own"}; }), "the body's own");
  CHECK(count() == 2);
  replay(3, [&] { device->run(compute::Add{one, total}); });
  CHECK(count() == 8);
  CHECK(body_calls == 3);
  CHECK(warnings.heard.empty());
}

TEST_CASE_METHOD(ReplayedCounter, "a GPU that is lost during capture is reported as lost") {
  replay(1);
  CHECK_THROWS_AS(replay(1, [] { emulator::controls().sticky_error = cudaErrorIllegalAddress; }), DeviceLost);
  emulator::controls().sticky_error = cudaSuccess;
  CHECK(warnings.heard.empty());
}

TEST_CASE_METHOD(ReplayedCounter, "a Replay inside another becomes part of its graph") {
  std::unique_ptr<compute::Recording> inner;
  const std::function<void()> inner_body = [&] { device->run(compute::Add{one, total}); };
  replay(4, [&] { device->run(compute::Replay{&inner, &inner_body}); });
  CHECK(count() == 8);
  CHECK(launches() == 3);
}

TEST_CASE_METHOD(ReplayedCounter, "a recording serves only the device that made it") {
  replay(1);
  const std::function<void()> body = [] {};
  CHECK_THROWS_AS(open_cuda_device(1)->run(compute::Replay{&recording, &body}), InvalidArgument);
}

TEST_CASE_METHOD(ReplayedCounter,
                 "cuBLAS plans are bounded, and a graph outlasts its plans and its scratch memory",
                 "[GRAPH-1]") {
  const compute::Tensor column = trial.working(GemmEngine::most_plans + 1, 1);
  const compute::Tensor result = trial.working(column.rows, 1);
  const auto makes_plan = [&](std::size_t rows) {
    const std::size_t before = emulator::counts().creations;
    const compute::MatrixView left{column.view(1, rows), 0, 1};
    device->run(compute::MatMul{left, {one}, {result.view(1, 1)}});
    return emulator::counts().creations != before;
  };
  const auto more = [&] {
    device->run(compute::MatMul{{one}, {one}, {total}, 1, true});
    device->run(compute::Sum{one, total});
  };
  replay(2, more);

  // Each row stride is a shape of its own. The first stays in use, and the second does not.
  for (std::size_t stride = 1; stride <= column.rows; ++stride) {
    std::ignore = makes_plan(stride);
    if (stride == 100) CHECK_FALSE(makes_plan(1));
  }
  CHECK_FALSE(makes_plan(1));
  CHECK(makes_plan(2));
  device->run(compute::Sum{column, result.view(1, 1)});  // It needs more scratch memory.

  replay(1, more);
  CHECK(count() == 9);
  CHECK(body_calls == 2);
}

TEST_CASE("TROUPE_CUDA_GRAPHS=0 leaves a device without Replay") {
  const auto has_replay = [](const char* value) {
    const testing::ScopedVariable graphs{"TROUPE_CUDA_GRAPHS", value};
    return open_cuda_device()->has_op<compute::Replay>();
  };
  CHECK(has_replay(nullptr));
  CHECK(has_replay("1"));
  CHECK_FALSE(has_replay("0"));
  CHECK_THROWS_WITH(has_replay("off"), "TROUPE_CUDA_GRAPHS is 'off'; it must be 0 or 1");
}

}  // namespace
}  // namespace troupe::gpu
