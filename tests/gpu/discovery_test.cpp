#include <troupe/gpu/discovery.hpp>
#include <troupe/gpu/shared_library.hpp>

#include <catch2/catch.hpp>

#include "gpu/scoped_variable.hpp"
#include "gpu/stand_in_path.hpp"

namespace troupe::gpu {
namespace {

using Catch::Contains;

Inventory discover_on(const char* gpus, const char* visible_devices) {
  // Once loaded, the stand-in answers to the real library's name.
  const SharedLibrary stand_in{{testing::stand_in_path("libnvidia-ml.so.1")}};
  const testing::ScopedVariable machine{"STAND_IN_GPUS", gpus};
  const testing::ScopedVariable visible{"CUDA_VISIBLE_DEVICES", visible_devices};
  return discover();
}

std::vector<unsigned> indices_of(const Inventory& inventory) {
  std::vector<unsigned> indices;
  indices.reserve(inventory.gpus.size());
  for (const GpuInfo& gpu : inventory.gpus) indices.push_back(gpu.index);
  return indices;
}

TEST_CASE("discovery describes the driver and each GPU") {
  const Inventory inventory = discover_on("hh", nullptr);
  REQUIRE(inventory.gpus.size() == 2);
  CHECK(inventory.gpus[1].uuid == "GPU-01000000-0000-0000-0000-000000000000");
  CHECK(inventory.gpus[1].name == "Made-up GPU");
  CHECK(inventory.gpus[1].memory_bytes == 80ULL << 30U);
  CHECK(inventory.gpus[1].free_memory_bytes == 79ULL << 30U);
  CHECK(inventory.gpus[1].compute_capability == Version{9, 0});
  CHECK(inventory.driver_release == "999.1");
  CHECK(inventory.driver_cuda == Version{99, 0});
  CHECK(inventory.why_empty.empty());
}

TEST_CASE("CUDA_VISIBLE_DEVICES picks and orders GPUs") {
  using Indices = std::vector<unsigned>;
  CHECK(indices_of(discover_on("hhh", "2,0")) == Indices{2, 0});
  CHECK(indices_of(discover_on("hhh", " 1 , 2,")) == Indices{1, 2});
  CHECK(indices_of(discover_on("hhh", "GPU-02,GPU-01000000-0000-0000-0000-000000000000")) == Indices{2, 1});

  const Inventory cut_short = discover_on("hhh", "0,2,-1,1");
  CHECK(indices_of(cut_short) == Indices{0, 2});
  REQUIRE(cut_short.left_out.size() == 1);
  CHECK_THAT(cut_short.left_out[0], Contains("'-1' names no usable GPU"));
}

TEST_CASE("an empty inventory says why") {
  const auto [gpus, visible_devices, reason] = GENERATE(table<const char*, const char*, const char*>({
      {nullptr, nullptr, "Driver Not Loaded"},
      {"", "0", "sees no GPU"},
      {"x", nullptr, "GPU is lost"},
      {"hh", "", "CUDA_VISIBLE_DEVICES is empty"},
      {"hh", "2,0", "'2' names no usable GPU"},
      {"hh", "0x", "'0x' names no usable GPU"},
      {"hh", "GPU-0", "matches several GPUs"},
      {"hh", "0,GPU-00", "names GPU 0 twice"},
      {"hh", "MIG-1234", "MIG"},
  }));
  const Inventory inventory = discover_on(gpus, visible_devices);
  CHECK(inventory.gpus.empty());
  CHECK_THAT(inventory.why_empty, Contains(reason));
}

TEST_CASE("a lost GPU neither hides nor renumbers the others") {
  const Inventory inventory = discover_on("xhh", "2");
  CHECK(indices_of(inventory) == std::vector<unsigned>{2});
  REQUIRE(inventory.left_out.size() == 1);
  CHECK_THAT(inventory.left_out[0], Contains("GPU 0") && Contains("GPU is lost"));
}

}  // namespace
}  // namespace troupe::gpu
