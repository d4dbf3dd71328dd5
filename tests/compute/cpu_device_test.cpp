#include <troupe/compute/cpu_device.hpp>
#include <troupe/runtime/error.hpp>

#include "compute/kernel_checks.hpp"

#include <hwy/targets.h>
#include <catch2/catch.hpp>

#include <cmath>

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

TEST_CASE("narrow products of round sizes, which are packed, match their twins") {
  const auto device = make_cpu_device(GENERATE(1U, 2U));
  // Between them: two blocks of columns and of depth, two bands of rows, and tiles of both heights.
  testing::compare_with_twin(*device, DType::F32, [](testing::Trial& trial) {
    testing::try_linear(trial, 128, 32, 288);
    testing::try_linear(trial, 288, 32, 128);
  });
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
