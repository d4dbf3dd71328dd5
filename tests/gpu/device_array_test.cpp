// Device arrays between real processes. CTest runs these on the emulator, and scripts/gpu-check on real GPUs.

#include <troupe/gpu/device_array.hpp>
#include <troupe/gpu/dlpack.hpp>

#include <unistd.h>

#include <catch2/catch.hpp>
#include <csignal>
#include <cstdlib>
#include <numeric>

#include "gpu/scoped_variable.hpp"
#include "support/cluster.hpp"

namespace troupe::testing {
namespace {

using gpu::DeviceArray;
using Numbers = DeviceArray<std::int32_t>;
using Catch::Contains;

constexpr std::uint64_t mebibyte = 1U << 20U;
constexpr int per_mebibyte = mebibyte / sizeof(std::int32_t);

std::vector<std::int32_t> counting_from(int first, int count) {
  std::vector<std::int32_t> numbers(static_cast<std::size_t>(count));
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

/// The copy that fills it is still queued when this returns, and its source has been dropped.
Numbers make_numbers(Context& context, int first, int count) {
  const Numbers source = Numbers::from_host(context, counting_from(first, count));
  DLManagedTensor* tensor = gpu::to_dlpack(source);
  Numbers copy = gpu::from_dlpack<std::int32_t>(context, tensor->dl_tensor, source.stream());
  tensor->deleter(tensor);
  return copy;
}

Numbers upload_numbers(Context& context, int first, int count) {
  return Numbers::from_host(context, counting_from(first, count));
}

struct Reading {
  bool is_right = false;
  bool on_gpu = false;
  std::string gpu;
};

Reading read_numbers(Context& context, const Numbers& numbers, int first) {
  return {numbers.to_host() == counting_from(first, static_cast<int>(numbers.size())), numbers.on_gpu(),
          context.gpus().empty() ? "" : context.gpus().front()};
}

struct Made {
  Numbers numbers;
  int pid = 0;
  std::string gpu;
};

Made make_and_sign(Context& context, int first) {
  return {make_numbers(context, first, 1000), getpid(), context.gpus().front()};
}

Reading read_made(Context& context, const Made& made, int first) {
  return read_numbers(context, made.numbers, first);
}

int pid_of_maker(const Made& made) { return made.pid; }

struct Holder {
  Numbers make(Context& context, int first, int count) const { return make_numbers(context, first, count); }
  Numbers upload(Context& context, int first, int count) const {
    return upload_numbers(context, first, count);
  }
  /// As a library would: it writes on a stream of its own, and still has the tensor when the array is sent.
  Numbers fill_as_library(Context& context, int first) {
    library = detail::open_array_backend(context.gpus().front());
    const Numbers& source = held.emplace_back(upload_numbers(context, first, 100));
    Numbers numbers = upload_numbers(context, 0, 100);
    lent.reset(gpu::to_dlpack(numbers, library->stream()),
               [](DLManagedTensor* tensor) { tensor->deleter(tensor); });
    library->copy_on_device(lent->dl_tensor.data, source.data(), 100 * sizeof(std::int32_t));
    return numbers;
  }
  void hold(Numbers numbers) { held.push_back(std::move(numbers)); }
  Reading read(Context& context, const Numbers& numbers, int first) const {
    return read_numbers(context, numbers, first);
  }
  Reading read_held(Context& context, int first) const { return read_numbers(context, held.back(), first); }
  void write_to_held() { std::ignore = held.back().mutable_data(); }
  void drop() { held.clear(); }
  std::vector<Numbers> held;
  std::unique_ptr<detail::DeviceBackend> library;
  std::shared_ptr<DLManagedTensor> lent;
};

std::vector<std::string> gpus_of(const Runtime& runtime) { return runtime.nodes().at(0).gpus; }

ActorOptions quarter_of(const std::string& gpu) { return {.gpus = 0.25, .labels = {{"troupe.gpu", gpu}}}; }

template <class Expected, class Action>
std::string failure_of(Action action) {
  try {
    action();
  } catch (const Expected& error) {
    return error.what();
  }
  return "nothing was thrown";
}

TEST_CASE("a reader on the same GPU maps the producer's memory once it is written",
          "[one-gpu][DEVICE-1][GPU-2]") {
  const Runtime runtime = start_cluster();
  const std::string gpu = gpus_of(runtime).at(0);
  const auto producer = runtime.spawn<Holder>(quarter_of(gpu));
  const auto reader = runtime.spawn<Holder>(quarter_of(gpu));
  Future<Numbers> numbers = producer.call<&Holder::make>(7, 10 * per_mebibyte);
  reader.call<&Holder::hold>(numbers).get();
  const Reading reading = reader.call<&Holder::read_held>(7).get();
  CHECK(reading.is_right);
  CHECK(reading.on_gpu);
  CHECK(producer.call<&Holder::read>(numbers, 7).get().is_right);
  CHECK_THAT(failure_of<InvalidArgument>([&] { reader.call<&Holder::write_to_held>().get(); }),
             Contains("cannot be changed"));

  // There is one copy on the GPU, and none on the host.
  CHECK(eventually([&] { return device_store_stats(runtime, gpu).bytes == 10 * mebibyte; }));
  CHECK(runtime.store_stats(NodeId{1}).memory_bytes < mebibyte);
  numbers = {};
  reader.call<&Holder::drop>().get();
  CHECK(eventually([&] { return device_store_stats(runtime, gpu).arrays == 0; }));
}

TEST_CASE("a process with no GPU reads and makes arrays in host memory", "[one-gpu]") {
  const Runtime runtime = start_cluster({.nodes = 2});
  const int count = GENERATE(0, 3, (9 * per_mebibyte) + 1);
  const Future<Numbers> made = runtime.call<make_numbers>({.gpus = 0.5}, 1, count);
  const Numbers here = made.get();
  CHECK_FALSE(here.on_gpu());
  CHECK(std::ranges::equal(std::span{here.data(), here.size()}, counting_from(1, count)));
  CHECK_THROWS_AS(here.stream(), InvalidArgument);
  CHECK(runtime.call<read_numbers>({.node = NodeId{2}}, made, 1).get().is_right);

  const Reading uploaded =
      runtime.call<read_numbers>({.gpus = 0.5}, Numbers::from_host(runtime, counting_from(5, count)), 5)
          .get();
  CHECK(uploaded.is_right);
  CHECK(uploaded.on_gpu);
  CHECK_THAT(failure_of<InvalidArgument>([&] { Numbers{runtime, {4}}; }),
             Contains("Ask for one with `gpus`"));
  CHECK_THROWS_AS(Numbers::from_host(runtime, counting_from(0, 5), {2, 3}), InvalidArgument);
}

TEST_CASE("a reader on another GPU gets a copy there", "[two-gpus]") {
  const Runtime runtime = start_cluster({.nodes = GENERATE(1, 2)});
  std::vector<std::string> gpus;
  for (const NodeInfo& node : runtime.nodes()) gpus.insert(gpus.end(), node.gpus.begin(), node.gpus.end());
  const auto producer = runtime.spawn<Holder>(quarter_of(gpus.at(0)));
  const auto reader = runtime.spawn<Holder>(quarter_of(gpus.at(1)));
  reader.call<&Holder::hold>(producer.call<&Holder::make>(3, (9 * per_mebibyte) + 5)).get();
  const Reading reading = reader.call<&Holder::read_held>(3).get();
  CHECK(reading.is_right);
  CHECK(reading.on_gpu);
  CHECK(device_store_stats(runtime, gpus.at(1)).arrays == 1);
}

TEST_CASE("with locality a task goes to the GPU that has its argument", "[two-gpus][PLACE-1]") {
  const bool locality = GENERATE(true, false);
  const Runtime runtime = start_cluster({.locality = locality});
  const std::vector<std::string> gpus = gpus_of(runtime);
  // Left to itself, placement fills the fullest GPU.
  const auto filler = runtime.spawn<Holder>({.gpus = 0.5, .labels = {{"troupe.gpu", gpus.at(0)}}});
  filler.call<&Holder::drop>().get();
  const auto producer = runtime.spawn<Holder>(quarter_of(gpus.at(1)));
  const Reading reading =
      runtime.call<read_numbers>({.gpus = 0.25}, producer.call<&Holder::make>(0, 100), 0).get();
  CHECK(reading.is_right);
  CHECK(reading.gpu == gpus.at(locality ? 1 : 0));
}

TEST_CASE("arrays spill to the host when room is short, but not while they are in use", "[one-gpu][GPU-2]") {
  const Runtime runtime = start_cluster({.node_options = {{.gpu_store_bytes = 8 * mebibyte}}});
  const std::string gpu = gpus_of(runtime).at(0);
  const auto producer = runtime.spawn<Holder>(quarter_of(gpu));
  const auto reader = runtime.spawn<Holder>(quarter_of(gpu));
  std::vector<Future<Numbers>> arrays(6);
  for (int i = 0; i < 6; ++i) arrays.at(i) = producer.call<&Holder::upload>(i, 4 * per_mebibyte);
  wait(arrays, arrays.size());
  const DeviceStoreStats stats = device_store_stats(runtime, gpu);
  CHECK(stats.bytes == 8 * mebibyte);
  CHECK(stats.spilled_bytes == 16 * mebibyte);
  for (int i = 0; i < 6; ++i) CHECK(reader.call<&Holder::read>(arrays.at(i), i).get().is_right);

  reader.call<&Holder::hold>(arrays.at(0));
  reader.call<&Holder::hold>(arrays.at(1)).get();
  CHECK_THAT(failure_of<OutOfMemory>([&] { producer.call<&Holder::upload>(0, 1).get(); }),
             Contains("in use cannot spill"));
  CHECK_THAT(failure_of<OutOfMemory>([&] { producer.call<&Holder::upload>(0, 9 * per_mebibyte).get(); }),
             Contains("`gpu_store_bytes` is 8388608"));
  CHECK(reader.call<&Holder::read_held>(1).get().is_right);
}

TEST_CASE("arrays also spill when the GPU itself is full", "[emulator]") {
  const ScopedVariable room{"EMULATOR_SHARED_BYTES", "4194304"};
  const Runtime runtime = start_cluster();
  const std::string gpu = gpus_of(runtime).at(0);
  const auto producer = runtime.spawn<Holder>(quarter_of(gpu));
  const Future<Numbers> first = producer.call<&Holder::upload>(1, 3 * per_mebibyte);
  const Future<Numbers> second = producer.call<&Holder::upload>(2, 3 * per_mebibyte);
  CHECK(second.get().to_host() == counting_from(2, 3 * per_mebibyte));
  CHECK(first.get().to_host() == counting_from(1, 3 * per_mebibyte));
  CHECK(device_store_stats(runtime, gpu).spilled_bytes == 4 * mebibyte);
}

TEST_CASE("when a producer dies, a reader keeps what it has mapped, and a later one is told",
          "[one-gpu][DEVICE-2]") {
  const Runtime runtime = start_cluster();
  const std::string gpu = gpus_of(runtime).at(0);
  const auto producer = runtime.spawn<Holder>(quarter_of(gpu));
  const auto reader = runtime.spawn<Holder>(quarter_of(gpu));
  const Future<Numbers> mapped = producer.call<&Holder::make>(1, 1000);
  const Future<Numbers> unread = producer.call<&Holder::make>(2, 1000);
  reader.call<&Holder::hold>(mapped).get();
  wait(std::vector{unread});
  producer.kill();
  REQUIRE(eventually([&] { return device_store_stats(runtime, gpu).arrays == 1; }));
  CHECK(reader.call<&Holder::read_held>(1).get().is_right);
  CHECK_THAT(failure_of<ObjectLost>([&] { reader.call<&Holder::read>(unread, 2).get(); }),
             Contains("lost with its producer"));
  CHECK_THROWS_AS(unread.get(), ObjectLost);
}

TEST_CASE("a task's array is made again when its producer has died, also for a task that holds the only GPU",
          "[one-gpu][TASK-3]") {
  const Runtime runtime = start_cluster();
  const CallOptions whole_gpu{.gpus = 1, .labels = {{"troupe.gpu", gpus_of(runtime).at(0)}}};
  const Future<Made> made = runtime.call<make_and_sign>(whole_gpu, 4);
  const int first_pid = runtime.call<pid_of_maker>(whole_gpu, made).get();
  kill(first_pid, SIGKILL);
  REQUIRE(eventually([&] { return kill(first_pid, 0) != 0; }));
  if (GENERATE(true, false)) CHECK(runtime.call<read_made>(whole_gpu, made, 4).get().is_right);
  const Made again = made.get();
  CHECK(again.pid != first_pid);
  CHECK(again.numbers.to_host() == counting_from(4, 1000));
}

TEST_CASE("what a library writes through DLPack on its own stream is sent with the array",
          "[one-gpu][DEVICE-1]") {
  const Runtime runtime = start_cluster();
  const auto producer = runtime.spawn<Holder>(quarter_of(gpus_of(runtime).at(0)));
  CHECK(producer.call<&Holder::fill_as_library>(7).get().to_host() == counting_from(7, 100));
}

TEST_CASE("DLPack tensors of another type or layout are refused", "[one-gpu]") {
  const Runtime runtime = start_cluster();
  DLManagedTensor* managed = gpu::to_dlpack(Numbers::from_host(runtime, counting_from(0, 6), {2, 3}));
  DLTensor tensor = managed->dl_tensor;
  CHECK(tensor.device.device_type == kDLCPU);
  const Numbers back = gpu::from_dlpack<std::int32_t>(runtime, tensor);
  CHECK(back.shape() == Numbers::Shape{2, 3});
  CHECK(back.to_host() == counting_from(0, 6));
  CHECK_THROWS_AS(gpu::from_dlpack<float>(runtime, tensor), TypeMismatch);
  std::array<std::int64_t, 2> transposed{1, 2};
  tensor.strides = transposed.data();
  CHECK_THROWS_AS(gpu::from_dlpack<std::int32_t>(runtime, tensor), InvalidArgument);
  managed->deleter(managed);
}

}  // namespace

void register_code(Registry& code) {
  code.add<make_numbers>("make_numbers")
      .add<read_numbers>("read_numbers")
      .add<make_and_sign>("make_and_sign");
  code.add<read_made>("read_made").add<pid_of_maker>("pid_of_maker");
  code.add_actor<Holder>("Holder")
      .add<&Holder::make>("make")
      .add<&Holder::upload>("upload")
      .add<&Holder::fill_as_library>("fill_as_library")
      .add<&Holder::hold>("hold")
      .add<&Holder::read>("read")
      .add<&Holder::read_held>("read_held")
      .add<&Holder::write_to_held>("write_to_held")
      .add<&Holder::drop>("drop");
}

}  // namespace troupe::testing
