// The real module and NVIDIA's real libraries, as far as they go without a GPU.

#include <troupe/gpu/cuda.hpp>
#include <troupe/gpu/shared_library.hpp>
#include <troupe/runtime/error.hpp>

#include <fmt/core.h>
#include <catch2/catch.hpp>

#include "attention/cudnn.hpp"
#include "attention/fused_shapes.hpp"
#include "attention/paged_shapes.hpp"

namespace troupe::gpu {
namespace {

/// An H100 or an A100, as cuDNN describes a GPU.
std::string properties_of(Version capability) {
  const bool hopper = capability.major == 9;
  return fmt::format(
      R"({{"deviceVer": {}, "multiProcessorCount": {}, "maxSharedMemoryPerBlockOptin": {}, "warpSize": 32,
          "maxSharedMemoryPerBlock": 49152, "reservedSharedMemoryPerBlock": 1024, "maxRegistersPerSM": 65536,
          "regsPerBlock": 65536, "maxCtasPerSM": 32, "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048,
          "maxBlockSize": [1024, 1024, 64], "maxGridSize": [2147483647, 65535, 65535],
          "totalGlobalMem": 85000000000, "l2CacheSize": 41943040, "smClockRateKHz": 1410000,
          "memClockRateKHz": 1593000, "supportCoopLaunch": 1, "pciDeviceId": 0, "isTccDriver": 0,
          "cudaDeviceId": 0, "driverVer": {}, "deviceName": "described"}})",
      100 * capability.major, hopper ? 132 : 108, hopper ? 232448 : 166912, CUDART_VERSION);
}

TEST_CASE("the module loads, and finds every function that it needs in each library") {
  const CudaStatus status = examine_cuda();
  INFO(status.module);
  REQUIRE(status.build);
  for (const LibraryUse& library : status.build->libraries) {
    CAPTURE(library.name, library.location);
    CHECK(library.loaded.has_value() == library.built.has_value());
  }
}

/// cuDNN asks for the driver's library, though it calls nothing in it until it loads a kernel.
struct DescribedGpu {
  SharedLibrary driver{{"libcuda.so.1", CUDA_DRIVER_STUB}};

  /// By default, the workspace may hold the scores and a little more.
  template <class Shape>
  static void rehearse(const Shape& shape, Version capability,
                       std::size_t most_workspace_bytes = most_fused_score_bytes / 4 * 5) {
    rehearse_fused_attention(shape, capability, properties_of(capability), most_workspace_bytes);
  }
};

TEST_CASE_METHOD(DescribedGpu, "cuDNN has an engine for dense attention, and declines a head of odd width") {
  const Version capability = GENERATE(Version{9, 0}, Version{8, 0});
  const bool backward = GENERATE(false, true);
  CAPTURE(capability.major, backward);
  const auto rehearse_batch = [&](const DenseBatch& batch, FusedLayout layout = FusedLayout::Dense) {
    rehearse(dense_shape_of(batch, layout, backward), capability);
  };
  CHECK_NOTHROW(rehearse_batch({32, 1024, {12, 12, 64}}));
  CHECK_NOTHROW(rehearse_batch({8, 2048, {32, 8, 64}}));
  CHECK_NOTHROW(rehearse_batch({2, 8192, {32, 8, 128}, 4096}));
  CHECK_NOTHROW(rehearse_batch({3, 100, {4, 2, 16}}, backward ? FusedLayout::Padded : FusedLayout::Dense));
  CHECK_THROWS_AS(rehearse_batch({32, 1024, {12, 12, 63}}), Unsupported);
}

TEST_CASE_METHOD(DescribedGpu,
                 "cuDNN has engines for packed attention, whose workspace ignores unused sequences",
                 "[ATTENTION-3]") {
  const Version capability = GENERATE(Version{9, 0}, Version{8, 0});
  const compute::Heads heads = GENERATE(compute::Heads{12, 12, 64}, compute::Heads{32, 8, 128});
  const std::size_t window = GENERATE(0U, 100U);
  CAPTURE(capability.major, heads.queries, window);
  const compute::PackedAttention op{
      .sequences = {.most_sequences = 512, .most_length = 4096, .most_rows = 16384},
      .heads = heads,
      .window = window};
  constexpr std::size_t small = std::size_t{1} << 20U;
  if (capability.major == 9) CHECK_NOTHROW(rehearse(ragged_shape_of(op), capability, small));
  for (const std::size_t length : {128U, 1024U, 4096U}) {
    CAPTURE(length);
    CHECK_NOTHROW(rehearse(padded_shape_of(op, length, false), capability, small));
    CHECK_NOTHROW(rehearse(padded_shape_of(op, length, true), capability));
  }
}

TEST_CASE_METHOD(DescribedGpu,
                 "cuDNN's deterministic backward pass needs the workspace that Troupe plans for") {
  const Version capability = GENERATE(Version{9, 0}, Version{8, 0});
  const DenseBatch batch{8, 2048, {32, 8, 64}};
  const FusedShape whole = dense_shape_of(batch, FusedLayout::Dense, true, 4 * most_fused_score_bytes);
  REQUIRE(whole.sequences == 8);
  CHECK_THROWS_AS(rehearse(whole, capability, 3 * most_fused_score_bytes), Unsupported);
  CHECK_NOTHROW(rehearse(whole, capability, 5 * most_fused_score_bytes));
}

TEST_CASE_METHOD(DescribedGpu, "cuDNN has engines for paged attention, and declines a head of odd width") {
  const Version capability = GENERATE(Version{9, 0}, Version{8, 0});
  const compute::Heads heads =
      GENERATE(compute::Heads{12, 12, 64}, compute::Heads{32, 8, 64}, compute::Heads{32, 8, 128});
  const std::size_t window = GENERATE(0U, 100U);
  const auto [rows, table_cols] = GENERATE(table<std::size_t, std::size_t>({{1, 16}, {64, 64}, {256, 2048}}));
  CAPTURE(capability.major, heads.queries, heads.width, window, rows);
  compute::AttendToPages op{.rows = {.heads = heads}, .window = window};
  op.rows.qkv.rows = rows;
  op.rows.page_table.cols = table_cols;
  op.rows.cache.keys.rows = 100'000;
  constexpr std::size_t workspace = std::size_t{64} << 20U;
  CHECK_NOTHROW(rehearse(decoding_shape_of(op), capability, workspace));
  CHECK_NOTHROW(rehearse(prefill_shape_of(op, rows), capability, workspace));
  op.rows.heads.width = 63;
  CHECK_THROWS_AS(rehearse(decoding_shape_of(op), capability, workspace), Unsupported);
}

}  // namespace
}  // namespace troupe::gpu
