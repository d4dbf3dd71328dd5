#include "compute/kernel_checks.hpp"

#include "compute/plain_device.hpp"
#include "compute/twins.hpp"

#include <catch2/catch.hpp>

#include <array>

#include "all_twins.hpp"

namespace troupe::testing {

void check_every_kernel(Device& device) {
  constexpr std::array cases{
      TrialSizes{0, 5, 3, {0, 4, 2, 3}, 0},     TrialSizes{1, 1, 1, {1, 1, 1, 1}, 0},
      TrialSizes{19, 37, 11, {2, 35, 3, 5}, 0}, TrialSizes{16, 64, 32, {1, 32, 2, 32}, 0},
      TrialSizes{8, 32, 16, {2, 8, 1, 8}, 1},   TrialSizes{9, 301, 7, {1, 67, 1, 9}, 3}};
  const auto plain = make_plain_device();
  Twins twins{*plain};
  add_all_twins(twins);
  for (const DType type : {DType::F32, DType::BF16}) {
    for (const TrialSizes& sizes : cases) {
      for (const auto& named : twins.scenarios) {
        CAPTURE(named.first, sizes.rows, sizes.cols, size_of(type));
        compare_with_twin(
            device, type, [&](Trial& trial) { named.second(trial, sizes); }, sizes.misalignment);
      }
    }
  }
}

}  // namespace troupe::testing
