#include <troupe/compute/cpu_device.hpp>
#include <troupe/compute/ops/pack_matrix.hpp>
#include <troupe/runtime/error.hpp>

#include "compute/kernel_checks.hpp"
#include "cpu/cpu_ops.hpp"
#include "cpu/gemm.hpp"

#include <hwy/targets.h>
#include <catch2/catch.hpp>

#include <cmath>
#include <numeric>

namespace troupe::compute {
namespace {

TEST_CASE("each CPU kernel matches its twin with every instruction set that this processor has") {
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    testing::check_every_kernel(*make_cpu_device(1));
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST_CASE("each CPU kernel matches its twin on several threads") {
  testing::check_every_kernel(*make_cpu_device(3));
}

TEST_CASE("multiplications of several blocks in each direction match their twins") {
  const auto device = make_cpu_device(GENERATE(1U, 2U));
  testing::compare_with_twin(*device, DType::F32, [](testing::Trial& trial) {
    testing::try_matmul(trial, 1601, 3, 19);
    testing::try_matmul(trial, 7, 301, 421);
    testing::try_linear(trial, 101, 290, 23);
    testing::try_packed_matrix(trial, 203, 70, 160);
  });
}

TEST_CASE("attention over many pages, and sampling from many tokens, match their twins") {
  const auto device = make_cpu_device(2);
  testing::compare_with_twin(*device, GENERATE(DType::F32, DType::BF16), [](testing::Trial& trial) {
    testing::try_paged_attention(trial, {8, 2, 83}, {70, 3, 16}, 0);
    testing::try_paged_attention(trial, {7, 1, 64}, {81}, 40);
    testing::try_sample(trial, 30, 3001);
  });
}

TEST_CASE("a row times a packed matrix has the same bits in a batch of any size", "[PACK-1]") {
  const auto device = make_cpu_device(2);
  testing::Trial trial{*device, GENERATE(DType::F32, DType::BF16), 0};
  const Tensor weight = trial.opaque(352, 50);
  device->run(PackMatrix{trial.working(352, 50), weight});
  const Tensor input = trial.working(110, 50);
  const auto first_row_among = [&](std::size_t rows) {
    const Tensor output = trial.working(rows, 352);
    device->run(Linear{
        .input = input.slice_rows(0, rows), .weight = weight, .output = output, .packed_weight = true});
    return trial.download(output.slice_rows(0, 1));
  };
  for (const std::size_t rows : {2, 5, 12, 13, 110}) CHECK(first_row_among(rows) == first_row_among(1));
}

TEST_CASE("a pool runs each share once, with more threads than cores too") {
  const std::size_t threads = GENERATE(2U, 9U);
  ThreadPool pool{threads};
  std::vector<int> runs(threads);
  for (int round = 0; round < 2000; ++round) pool.run([&](std::size_t share) { ++runs[share]; });
  CHECK(runs == std::vector(threads, 2000));
}

TEST_CASE("oneDNN, which multiplies bf16 where the processor can, is given the right matrices") {
  const DType type = has_bf16_instructions() ? DType::BF16 : DType::F32;
  const auto device = make_cpu_device(1);
  CpuContext cpu{.threads = GENERATE(1U, 3U)};
  CpuOps{*device, cpu}.add_in_f32<MatMul>(
      [](CpuContext& context, const MatMul& op) {
        multiply_with_onednn(context, {op.left, op.right, op.output, op.scale, op.accumulate});
      },
      [](MatMul& op) { return Operands{{&op.output.whole}, {&op.output.whole}}; });
  testing::compare_with_twin(*device, type, [](testing::Trial& trial) {
    testing::try_matmul(trial, 19, 37, 11);
    testing::try_matmul(trial, 50, 9, 130);
    testing::try_matmul(trial, 1, 1, 1);
  });
}

TEST_CASE("stochastic rounding keeps the mean, and gives the bits that RoundingNoise does") {
  const auto device = make_cpu_device(3);
  testing::Trial trial{*device, DType::BF16, 0};
  constexpr std::size_t count = 10'001;
  constexpr float change = 1.0F / 1024;  // An eighth of the step from 1 to the next bf16.
  const Tensor total = trial.upload(DType::BF16, 1, count, std::vector(count, 1.0F));
  const RoundingNoise noise = RoundingNoise{}.for_number(4).from(17);
  device->run(Accumulate{trial.upload(DType::F32, 1, count, std::vector(count, change)), total, noise});
  const std::vector<float> rounded = trial.download(total);
  std::vector<float> expected(count);
  for (std::size_t i = 0; i < count; ++i) expected[i] = noise.round(1 + change, i).value();
  CHECK(rounded == expected);
  CHECK(std::accumulate(rounded.begin(), rounded.end(), 0.0) / count - 1 == Approx(change).epsilon(0.1));
}

/// An op of a user's own.
struct Halve {
  static constexpr const char* name = "Halve";
  Tensor values;
};

void check(const Halve& op) { ArgumentCheck{Halve::name}.vector("values", op.values, DType::F32, 1); }

TEST_CASE("a device runs an op once it has been given a kernel for it") {
  const auto device = make_cpu_device(1);
  float value = 6;
  const Halve halve{{&value, DType::F32, 1, 1}};
  CHECK_THROWS_WITH(device->run(halve), Catch::EndsWith("has no kernel Halve"));
  device->add_op<Halve>([](const Halve& op) { op.values.elements<float>()[0] /= 2; });
  device->run(halve);
  CHECK(value == 3);
  CHECK_THROWS_AS(device->run(Halve{}), InvalidArgument);
}

TEST_CASE("a subclass of Device may override a kernel's method") {
  class Counting final : public Device {
   public:
    [[nodiscard]] std::string name() const override { return "counting"; }
    Buffer allocate(std::size_t /*bytes*/, Memory /*memory*/) override { return {}; }
    Event make_event() override { return {}; }
    void record(Stream /*stream*/, Event /*event*/) override {}
    void wait(Stream /*stream*/, Event /*event*/) override {}
    void synchronize(Event /*event*/, std::chrono::milliseconds /*timeout*/) override {}
    int zeroed = 0;

   protected:
    void copy_bytes(Stream /*stream*/, const void* /*from*/, void* /*to*/, std::size_t /*bytes*/) override {}
    void launch(const Zero& /*op*/) override { ++zeroed; }
  } device;
  device.run(Zero{});
  CHECK(device.zeroed == 1);
  CHECK_THROWS_WITH(device.run(SwiGlu{}), "counting has no kernel SwiGlu");
}

TEST_CASE("a kernel names the argument whose shape is wrong") {
  const auto device = make_cpu_device(1);
  testing::Trial trial{*device, DType::F32, 0};
  const Linear linear{
      .input = trial.working(2, 3), .weight = trial.working(4, 5), .output = trial.working(2, 4)};
  CHECK_THROWS_WITH(device->run(linear), "Linear: weight is f32[4, 5]; it must be f32[4, 3]");
  CHECK_THROWS_AS(linear.input.slice(4, 3), InvalidArgument);
}

TEST_CASE("an index past its table is refused") {
  const auto device = make_cpu_device(1);
  testing::Trial trial{*device, DType::F32, 0};
  const EmbedBackward kernel{trial.upload(DType::I32, 1, 1, {5}), trial.working(1, 2), trial.working(5, 2)};
  CHECK_THROWS_WITH(device->run(kernel), "index 5 is not below 5");
}

TEST_CASE("bf16 rounds ties to even and keeps NaN") {
  CHECK(BFloat16::from(1 + 1.0F / 256).value() == 1);
  CHECK(BFloat16::from(1 + 3.0F / 256).value() == 1 + 4.0F / 256);
  CHECK(std::isnan(BFloat16::from(std::bit_cast<float>(0x7F80'0001U)).value()));
}

}  // namespace
}  // namespace troupe::compute
