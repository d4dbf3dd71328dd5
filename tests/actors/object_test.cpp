#include <troupe/runtime/spill.hpp>

#include <unistd.h>

#include <fstream>
#include <numeric>

#include "actors/harness.hpp"

namespace troupe::testing::objects {
namespace {

using Numbers = std::vector<std::int64_t>;
constexpr std::size_t mebibyte = std::size_t{1} << 20U;

Numbers numbers_from(std::int64_t first, std::size_t bytes = mebibyte) {
  Numbers numbers(bytes / sizeof(std::int64_t));
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

Numbers make_numbers(std::int64_t first, const std::string& runs) {
  mark(runs);
  return numbers_from(first);
}

Numbers add_numbers(const Numbers& left, const Numbers& right, const std::string& runs) {
  mark(runs);
  Numbers sums(left.size());
  std::ranges::transform(left, right, sums.begin(), std::plus{});
  return sums;
}

bool is_numbers_from(const Numbers& numbers, std::int64_t first) {
  return numbers == numbers_from(first, numbers.size() * 8);
}

struct Batch {
  std::string label;
  Array<float> values;
  MSGPACK_DEFINE(label, values)
};

/// The line of /proc/self/maps for the memory that holds the values.
std::string mapping_of(const Batch& batch) {
  const auto address = reinterpret_cast<std::uintptr_t>(batch.values.data());
  if (address % 64 != 0 || batch.values[5] != 2.5F) return "misaligned or wrong";
  std::ifstream maps{"/proc/self/maps"};
  for (std::string line; std::getline(maps, line);) {
    if (std::stoull(line, nullptr, 16) <= address &&
        address < std::stoull(line.substr(line.find('-') + 1), nullptr, 16))
      return line;
  }
  return "not mapped";
}

struct Shelf {
  void keep(const std::vector<Future<Numbers>>& futures) { kept = futures; }
  std::int64_t first() const { return kept.at(0).get().front(); }
  void pass_to(const Actor<Shelf>& other) { other.call<&Shelf::keep>(std::exchange(kept, {})).get(); }
  std::vector<Future<Numbers>> put_own(Context& context) const { return {context.put(numbers_from(3))}; }
  std::vector<Future<int>> start_own(Context& context, const std::string& gate) const {
    return {context.call<hold>(gate)};
  }
  std::vector<Future<Numbers>> kept;
};

/// Packs as much as it says without holding any of it.
struct Huge {
  template <class Packer>
  void msgpack_pack(Packer& packer) const {
    static const std::string piece(mebibyte, 'x');
    packer.pack_array(4097);
    for (int i = 0; i < 4097; ++i) packer.pack(piece);
  }
};

/// A result that ends its worker once it has been stored, before the caller is told.
struct LastWill {
  LastWill() = default;
  LastWill(const LastWill&) = default;
  LastWill& operator=(const LastWill&) = default;
  ~LastWill() {
    if (stored) die();
  }
  template <class Packer>
  void msgpack_pack(Packer& packer) const {
    packer.pack(numbers_from(0));
    stored = true;
  }
  void msgpack_unpack(const msgpack::object& /*object*/) {}
  mutable bool stored = false;
};

LastWill make_will() { return {}; }

struct Notary {
  LastWill will() const { return {}; }
};

/// Passes on a value that it has only borrowed.
Numbers add_on_gpu(Context& context, const std::vector<Future<Numbers>>& inputs, const std::string& runs) {
  return context.call<add_numbers>({.cpus = 0, .gpus = 1}, inputs.at(0), inputs.at(0), runs).get();
}

const Registration registration{[](Registry& code) {
  code.add<make_numbers>("make_numbers")
      .add<add_numbers>("add_numbers")
      .add<is_numbers_from>("is_numbers_from");
  code.add<mapping_of>("mapping_of").add<make_will>("make_will").add<add_on_gpu>("add_on_gpu");
  code.add_actor<Notary>("Notary").add<&Notary::will>("will");
  code.add_actor<Shelf>("Shelf")
      .add<&Shelf::keep>("keep")
      .add<&Shelf::first>("first")
      .add<&Shelf::pass_to>("pass_to")
      .add<&Shelf::put_own>("put_own")
      .add<&Shelf::start_own>("start_own");
}};

bool stores_become_empty(const Runtime& runtime) {
  return eventually([&] {
    return std::ranges::all_of(runtime.nodes(), [&](const NodeInfo& node) {
      return !node.alive || runtime.store_stats(node.id).blocks == 0;
    });
  });
}

std::ptrdiff_t files_in(const std::filesystem::path& folder) {
  return std::ranges::count_if(std::filesystem::recursive_directory_iterator{folder},
                               [](const auto& entry) { return entry.is_regular_file(); });
}

TEST_CASE("a large array is read in place, from read-only shared memory", "[STORE-2]") {
  Runtime runtime = cluster_with({1});
  const Future<Batch> stored = runtime.put(Batch{"odd", std::vector(100'001, 2.5F)});
  CHECK_THAT(runtime.call<mapping_of>(stored).get(), Contains("r--s") && Contains("troupe-store"));
  CHECK(runtime.put(Batch{"small", std::vector{1.F, 2.F}}).get().values[1] == 2.F);

  const Batch outlives = runtime.put(Batch{"kept", std::vector(100'000, 7.F)}).get();
  for (int i = 0; i < 5; ++i) (void)runtime.put(numbers_from(i));
  runtime.shutdown();
  CHECK(std::ranges::count(outlives.values, 7.F) == 100'000);
}

TEST_CASE("a value past the size limit is refused by name") {
  const Runtime runtime = cluster_with({1});
  CHECK_THAT(message_of<LimitExceeded>([&] { (void)runtime.put(Huge{}); }), Contains("4 GiB"));
}

TEST_CASE("a block crosses nodes once, in chunks, and all its copies go with it", "[OBJECT-3]") {
  const Runtime runtime = cluster_with({1, 1});
  {
    const Future<Numbers> stored = runtime.put(numbers_from(5, (9 * mebibyte) + 24));
    for (int i = 0; i < 3; ++i) CHECK(runtime.call<is_numbers_from>({.node = NodeId{2}}, stored, 5).get());
    CHECK(runtime.store_stats(NodeId{2}).received_bytes == stored.location()->bytes);
    CHECK(runtime.call<is_numbers_from>({.node = NodeId{2}}, numbers_from(8), 8).get());
  }
  CHECK(stores_become_empty(runtime));
}

TEST_CASE("references are counted through other processes and inside values", "[OBJECT-2][OBJECT-3]") {
  const Runtime runtime = cluster_with({1, 1, 1});
  const auto middle = runtime.spawn<Shelf>({.node = NodeId{2}});
  const auto last = runtime.spawn<Shelf>({.node = NodeId{3}});
  middle.call<&Shelf::keep>(runtime.put(std::vector{runtime.put(numbers_from(42))}));
  middle.call<&Shelf::pass_to>(last).get();
  CHECK(last.call<&Shelf::first>().get() == 42);
  middle.kill();
  CHECK(last.call<&Shelf::first>().get() == 42);
  CHECK(runtime.store_stats(NodeId{1}).blocks == 1);
  SECTION("until the last holder lets go") { last.call<&Shelf::keep>(std::vector<Future<Numbers>>{}); }
  SECTION("or dies") { last.kill(); }
  CHECK(stores_become_empty(runtime));
}

TEST_CASE("when an owner dies, its borrowers get an error and its blocks go", "[OBJECT-3]") {
  const ScratchFolder folder;
  const Runtime runtime = cluster_with({1, 1});
  const auto owner = runtime.spawn<Shelf>({.node = NodeId{2}});
  const Future<Numbers> stored = owner.call<&Shelf::put_own>().get().at(0);
  const Future<int> unfinished = owner.call<&Shelf::start_own>(folder / "gate").get().at(0);
  const Future<int> dependent = runtime.call<add_one>(unfinished);
  CHECK(stored.get().front() == 3);
  SECTION("alone") { owner.kill(); }
  SECTION("with its node") { kill_node(runtime, NodeId{2}); }
  CHECK_THROWS_AS(unfinished.get(), OwnerDied);
  CHECK_THROWS_AS(dependent.get(), OwnerDied);
  CHECK(stores_become_empty(runtime));
  CHECK_THROWS_AS(stored.get(), OwnerDied);
}

TEST_CASE("a result goes if its worker dies between storing it and answering", "[OBJECT-3]") {
  const Runtime runtime = cluster_with({1, 1});
  const NodeId node{GENERATE(1U, 2U)};
  CHECK_THROWS_AS(runtime.call<make_will>({.node = node, .retries = 1}).get(), WorkerDied);
  CHECK(stores_become_empty(runtime));
  CHECK_THROWS_AS(runtime.spawn<Notary>({.node = node}).call<&Notary::will>().get(), ActorDied);
  CHECK(stores_become_empty(runtime));
}

TEST_CASE("a value spills when asked to, once nobody reads it", "[STORE-2]") {
  const Runtime runtime = cluster_with({1});
  const Future<Array<std::int64_t>> stored = runtime.put(Array{numbers_from(3)});
  {
    const Array<std::int64_t> in_place = stored.get();
    spill(stored);
    CHECK(runtime.store_stats(NodeId{1}).spilled_bytes == 0);
  }
  CHECK(eventually([&] { return runtime.store_stats(NodeId{1}).memory_bytes == 0; }));
  CHECK(runtime.store_stats(NodeId{1}).spilled_bytes > 0);
  CHECK(std::ranges::equal(stored.get(), numbers_from(3)));
}

TEST_CASE("a node that spills another node's value gives up its own copy") {
  const Runtime runtime = cluster_with({1, 1});
  const ScratchFolder folder;
  const Future<Numbers> stored = runtime.call<make_numbers>({.node = NodeId{2}}, 3, folder / "runs");
  CHECK(is_numbers_from(stored.get(), 3));
  REQUIRE(runtime.store_stats(NodeId{1}).memory_bytes > 0);
  spill(stored);
  CHECK(eventually([&] { return runtime.store_stats(NodeId{1}).memory_bytes == 0; }));
  CHECK(is_numbers_from(stored.get(), 3));
}

TEST_CASE("twice the store's size lives by spilling, and spill files go with their objects", "[STORE-2]") {
  const ScratchFolder folder;
  const Runtime runtime =
      cluster_with({1, 1}, {.node_options = std::vector<NodeOptions>(
                                2, {.store_bytes = 8 * mebibyte, .spill_folder = folder.path()})});
  {
    std::vector<Future<Numbers>> stored;
    stored.reserve(17);
    for (int i = 0; i < 16; ++i) stored.push_back(runtime.put(numbers_from(i)));
    stored.push_back(runtime.put(numbers_from(16, 10 * mebibyte)));  // Larger than the whole store.
    const StoreStats stats = runtime.store_stats(NodeId{1});
    CHECK(stats.memory_bytes <= stats.capacity_bytes);
    CHECK(stats.spilled_bytes >= 18 * mebibyte);
    CHECK(files_in(folder.path()) >= 9);
    for (int i = 0; i < 17; ++i) {
      CHECK(is_numbers_from(stored[static_cast<std::size_t>(i)].get(), i));
      CHECK(runtime.call<is_numbers_from>({.node = NodeId{2}}, stored[static_cast<std::size_t>(i)], i).get());
    }
  }
  CHECK(stores_become_empty(runtime));
  CHECK(files_in(folder.path()) == 0);
}

TEST_CASE("a node killed mid-computation changes no result", "[OBJECT-1]") {
  const ScratchFolder folder;
  const std::string runs = folder / "runs";
  Runtime runtime = cluster_with({0, 1});
  Future<Numbers> sum = runtime.call<make_numbers>(0, runs);
  for (int i = 0; i < 4; ++i) sum = runtime.call<add_numbers>(sum, sum, runs);
  const Future<Numbers> once = runtime.call<make_numbers>({.retries = 0}, 0, folder / "once");
  wait(std::vector{sum, once}, 2);
  CHECK(eventually([&] { return runtime.store_stats(NodeId{2}).blocks == 2; }));  // Ancestors are freed.

  runtime.add_node({.cpus = 1});
  signal_node(runtime, NodeId{2}, SIGKILL);
  const Numbers result = runtime.call<add_numbers>(sum, runtime.put(numbers_from(0)), runs).get();
  CHECK(result[1] == 17);
  CHECK(result.back() == 17 * numbers_from(0).back());
  CHECK(marks(runs) == 5 + 5 + 1);
  CHECK_THAT(message_of<ObjectLost>([&] { once.get(); }), Contains("node 2"));
  CHECK(marks(folder / "once") == 1);
}

TEST_CASE("a task gives up the only GPU, so that its lost input can be made again", "[OBJECT-1][TASK-3]") {
  const ScratchFolder folder;
  const std::string runs = folder / "runs";
  const auto gpu = [](const char* uuid) {
    return NodeOptions{.cpus = 1, .gpus = std::vector<std::string>{uuid}};
  };
  Runtime runtime =
      start_cluster({.node_options = {{.cpus = 1, .gpus = std::vector<std::string>{}}, gpu("GPU-a")},
                     .log = [](const LogRecord& /*record*/) {}});
  const Future<Numbers> input = runtime.call<make_numbers>({.gpus = 1}, 0, folder / "made");
  const Future<Numbers> once = runtime.call<make_numbers>({.gpus = 1, .retries = 0}, 0, folder / "once");
  wait(std::vector{input, once}, 2);
  runtime.add_node(gpu("GPU-b"));
  kill_node(runtime, NodeId{2});

  std::vector<Future<Numbers>> sums(3);
  SECTION("with the demand of its input's task") {
    for (auto& sum : sums) sum = runtime.call<add_numbers>({.gpus = 1}, input, input, runs);
  }
  SECTION("with no retries") {
    for (auto& sum : sums) sum = runtime.call<add_numbers>({.gpus = 1, .retries = 0}, input, input, runs);
  }
  SECTION("called by a borrower") {
    for (auto& sum : sums) sum = runtime.call<add_on_gpu>(std::vector{input}, runs);
  }
  for (const auto& sum : sums) CHECK(sum.get(20s).at(1) == 2);
  CHECK(marks(runs) == 3);
  CHECK(marks(folder / "made") == 2);
  CHECK_THROWS_AS(runtime.call<add_numbers>({.gpus = 1}, input, once, runs).get(20s), ObjectLost);
}

}  // namespace
}  // namespace troupe::testing::objects
