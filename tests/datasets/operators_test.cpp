#include "datasets/rows.hpp"

#include <arrow/compute/exec.h>
#include <arrow/compute/expression.h>

#include <fcntl.h>
#include <pty.h>
#include <unistd.h>

#include <array>
#include <csignal>

namespace troupe::datasets {
namespace {

Batch add_remainder(const Batch& batch, std::int64_t divisor) {
  Numbers numbers = numbers_of(batch);
  for (std::int64_t& number : numbers) number %= divisor;
  return with_column(batch, "key", numbers);
}

Batch add_batch_size(const Batch& batch) {
  return with_column(batch, "size", Numbers(batch->num_rows(), batch->num_rows()));
}

Column is_below(const Batch& batch, std::int64_t end) {
  return arrow::compute::CallFunction("less", {batch->column(0), arrow::Datum{end}})->make_array();
}

Batch never_added(const Batch& batch) { return batch; }

Batch leave_mark(const Batch& batch, const std::string& folder) {
  std::ofstream{folder + "/" + std::to_string(numbers_of(batch).at(0))} << "ran";
  return batch;
}

/// Numbers the calls that it gets.
class CallCounter {
 public:
  explicit CallCounter(std::int64_t first) : next_{first} {}
  Batch operator()(const Batch& batch) {
    return with_column(batch, "call", Numbers(batch->num_rows(), next_++));
  }

 private:
  std::int64_t next_;
};

/// Adds the number of the one GPU that its actor sees, which is GPU-1 or GPU-2.
class GpuReporter {
 public:
  explicit GpuReporter(Context& context) : gpu_{context.gpus().at(0).back() - '0'} {
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    if (visible == nullptr || visible != context.gpus()[0]) gpu_ = -1;
  }
  Batch operator()(const Batch& batch) const {
    return with_column(batch, "gpu", Numbers(batch->num_rows(), gpu_));
  }

 private:
  std::int64_t gpu_;
};

TEST_CASE_METHOD(DataFixture, "neighbouring maps fuse into one stage") {
  namespace compute = arrow::compute;
  const Dataset dataset = Dataset::range(runtime, 100, 10)
                              .map_batches<add_batch_size>({.batch_size = 7})
                              .filter<is_below>(12)
                              .filter(compute::greater(compute::field_ref("id"), compute::literal(5)))
                              .select({"size"});
  CHECK(numbers_of(dataset.batches(), "size") == Numbers{7, 3, 3, 3, 7, 7});
  const std::string stage =
      "range(100) > map_batches(add_batch_size) > filter(is_below) > filter((id > 5)) > select(size)";
  CHECK_THAT(dataset.explain(), Catch::StartsWith(stage + "\nbudget 512 MiB"));
  CHECK(dataset.stats().stages.at(0).name == stage);
  CHECK(dataset.stats().stages.at(0).rows == 6);
}

TEST_CASE_METHOD(DataFixture, "limit, union, repartition and batch sizes keep the order", "[ORDER-3]") {
  const Dataset joined =
      Dataset::range(runtime, 1'000'000'000, 3).limit(4).union_with(Dataset::range(runtime, 3));
  CHECK(numbers_of(joined.batches()) == Numbers{0, 1, 2, 3, 0, 1, 2});
  CHECK(numbers_of(joined.repartition(3).map_batches<add_batch_size>().batches(), "size") ==
        Numbers{3, 3, 3, 2, 2, 2, 2});
  BatchReader batches = joined.batches({.batch_size = 5});
  CHECK(numbers_of(batches.next()) == Numbers{0, 1, 2, 3, 0});
  CHECK(numbers_of(batches.next()) == Numbers{1, 2});
  CHECK(batches.next() == nullptr);
  CHECK(joined.limit(0).shuffle(1).sort({{"id"}}).repartition(2).group_by({"id"}, {{}}).count() == 0);
}

TEST_CASE_METHOD(DataFixture, "a pool's actors keep their state and take arguments") {
  const Dataset dataset =
      Dataset::range(runtime, 8, 2).map_batches<CallCounter>({.actors = 2, .batch_size = 1}, 10);
  CHECK(numbers_of(dataset.batches(), "call") == Numbers{10, 11, 10, 11, 12, 13, 12, 13});
}

TEST_CASE("a pool's actors each hold their GPU for as long as the run lasts", "[GPU-1]") {
  const Runtime runtime = testing::start_cluster(
      {.node_options = {{.cpus = 2, .gpus = {{"GPU-1", "GPU-2"}}, .resources = {{"tape", 1}}}}});
  const Dataset rows = Dataset::range(runtime, 4, 1);
  const Dataset whole = rows.map_batches<GpuReporter>({.actors = 2, .gpus = 1});
  CHECK(sorted(numbers_of(whole.batches(), "gpu")) == Numbers{1, 1, 2, 2});
  CHECK(sorted(numbers_of(rows.map_batches<GpuReporter>({.actors = 4, .gpus = 0.5}).batches(), "gpu")) ==
        Numbers{1, 1, 2, 2});
  // A sort ends one pool before the next gets a row.
  CHECK(whole.sort({{"id"}}).map_batches<CallCounter>({.actors = 2, .gpus = 1}, 0).count() == 4);
  CHECK(testing::eventually([&] { return runtime.nodes().at(0).available.gpus == 2; }));

  CHECK_THROWS_WITH(rows.map_batches<GpuReporter>({.actors = 3, .gpus = 0.6}),
                    Contains("only 2 of the pool's 3"));
  CHECK_THROWS_WITH(whole.map_batches<GpuReporter>({.gpus = 1}), Contains("need 3 gpus at once"));
  CHECK_THROWS_WITH(rows.map_batches<GpuReporter>({.actors = 2, .resources = {{"tape", 1}}}),
                    Contains("need 2 tape"));
}

TEST_CASE_METHOD(DataFixture, "a sum counts the blocks of integers and those of fractions") {
  const Dataset whole = Dataset::read(runtime, {folder.write("a.csv", "k,x\n1,2\n1,3\n")});
  const Dataset fractions = Dataset::read(runtime, {folder.write("b.csv", "k,x\n1,0.5\n1,0.5\n")});
  CHECK(
      json_of(whole.union_with(fractions).group_by({"k"}, {{Statistic::Sum, "x"}, {Statistic::Mean, "x"}})) ==
      "{\"k\":1,\"sum_x\":6.0,\"mean_x\":1.5}\n");
}

TEST_CASE_METHOD(DataFixture, "a shuffle's order is that on which saved positions rely", "[ORDER-3]") {
  std::uint64_t digest = 0;
  for (const std::int64_t id : numbers_of(Dataset::range(runtime, 1'500'000, 90'000).shuffle(1).batches()))
    digest = (digest * 1'000'003) + id;
  CHECK(digest == 3872843236025339656U);
}

TEST_CASE_METHOD(DataFixture, "a sort keeps on disk what a chosen budget cannot hold", "[BUDGET-1]") {
  constexpr std::int64_t rows = 2'000'000;  // 16 MB.
  const Dataset ordered = Dataset::range(runtime, rows, 50'000).sort({{"id"}});
  const bool chosen = GENERATE(false, true);
  BatchReader batches =
      (chosen ? ordered.with({.memory_budget = 4 << 20}) : ordered).batches({.prefetch = 0});
  Numbers ids = numbers_of(batches.next());
  const StoreStats store = runtime.store_stats(runtime.node());
  CHECK((store.memory_bytes < 12 << 20) == chosen);
  CHECK((store.spilled_bytes > 0) == chosen);
  std::ranges::copy(numbers_of(std::move(batches)), std::back_inserter(ids));
  CHECK((ids == integers_below(rows)));
}

TEST_CASE_METHOD(DataFixture, "progress is one line on a terminal, and whole lines in a log") {
  const bool on_terminal = GENERATE(false, true);
  std::array<int, 2> ends{};
  if (on_terminal) {
    REQUIRE(openpty(ends.data(), &ends[1], nullptr, nullptr, nullptr) == 0);
  } else {
    REQUIRE(pipe2(ends.data(), O_CLOEXEC) == 0);
  }
  const Dataset dataset = Dataset::range(runtime, 30, 10).with({.progress = true});
  const int saved = dup(STDERR_FILENO);
  dup2(ends[1], STDERR_FILENO);
  const std::uint64_t rows = dataset.count();
  dup2(saved, STDERR_FILENO);
  for (const int descriptor : {saved, ends[1]}) close(descriptor);
  std::string shown;
  for (char letter = 0; read(ends[0], &letter, 1) == 1;) shown += letter;
  close(ends[0]);
  CHECK(rows == 30);
  CHECK_THAT(shown, Contains(" s, range 10 rows"));
  CHECK_THAT(shown, Catch::EndsWith(on_terminal ? "\r\033[K" : " s, range 30 rows\n"));
  CHECK((shown.find(on_terminal ? '\n' : '\r') == std::string::npos));
}

TEST_CASE_METHOD(DataFixture, "shuffle, sort and group_by work across partitions", "[ORDER-3]") {
  constexpr std::int64_t rows = 210'000;
  const Dataset input = Dataset::range(runtime, rows, 30'000).map_batches<add_remainder>({}, 3);
  const Numbers shuffled = numbers_of(input.shuffle(1).batches());
  CHECK((sorted(shuffled) == integers_below(rows)));
  CHECK((shuffled == numbers_of(input.with({.memory_budget = 1}).shuffle(1).batches())));
  CHECK((shuffled != numbers_of(input.shuffle(2).batches())));
  CHECK(std::count_if(shuffled.begin(), shuffled.begin() + 1000, [](auto id) { return id < rows / 2; }) ==
        Approx(500).margin(80));

  Numbers by_key;
  for (const std::int64_t key : {2, 1, 0}) {
    for (std::int64_t id = key; id < rows; id += 3) by_key.push_back(id);
  }
  const Dataset ordered = input.sort({{.column = "key", .descending = true}});
  CHECK((numbers_of(ordered.batches()) == by_key));
  CHECK(ordered.stats().stages.at(3).blocks.at(NodeId{1}) > 1);

  const std::vector<Aggregate> all{{},
                                   {Statistic::Sum, "id"},
                                   {Statistic::Mean, "id"},
                                   {Statistic::Min, "id"},
                                   {Statistic::Max, "id", "top"}};
  CHECK(json_of(input.group_by({"key"}, all).limit(1)) ==
        R"({"key":0,"count":70000,"sum_id":7349895000,"mean_id":104998.5,"min_id":0,"top":209997})"
        "\n");
  const Dataset twice = input.union_with(input).group_by({"id"}, {{}});
  CHECK((numbers_of(twice.batches(), "count") == Numbers(rows, 2)));
}

TEST_CASE_METHOD(DataFixture, "a scatter task stores its blocks together only if they stay in memory",
                 "[BUDGET-1]") {
  const auto objects_stored = [&](const ExecutionOptions& options) {
    const Dataset shuffled = Dataset::range(runtime, 600'000, 600'000).with(options).shuffle(1);
    REQUIRE(shuffled.count() == 600'000);
    return shuffled.stats().stages.at(1).blocks.at(NodeId{1});
  };
  CHECK(objects_stored({}) == 1);
  CHECK(objects_stored({.memory_budget = 12 << 20}) > 1);
}

TEST_CASE_METHOD(DataFixture, "an operator belongs to the registry that it was added to") {
  Registry one;
  Registry other;
  add_function<never_added>(one, "step");
  CHECK_NOTHROW(add_function<never_added>(one, "step"));
  CHECK_NOTHROW(add_function<add_remainder>(other, "step"));
  CHECK_THROWS_AS(add_function<add_remainder>(one, "step"), AlreadyExists);
  CHECK_THROWS_AS(Dataset::range(runtime, 1).map_batches<never_added>(), Unregistered);
}

TEST_CASE_METHOD(DataFixture, "a slow consumer holds the work back", "[BUDGET-1]") {
  BatchReader batches = Dataset::range(runtime, 1'000'000, 10'000)
                            .map_batches<leave_mark>({}, folder.path().string())
                            .with({.memory_budget = 500'000})
                            .batches({.prefetch = 0});
  for (std::ptrdiff_t taken = 1; taken <= 30; ++taken) {
    REQUIRE(batches.next());
    CHECK(std::distance(std::filesystem::directory_iterator{folder.path()}, {}) <= taken + 1);
  }
}

TEST_CASE("each row arrives once although a node is lost", "[ROWS-1]") {
  const bool on_pool = GENERATE(false, true);
  const Runtime runtime = testing::start_cluster({.nodes = 2, .node_options = {{.cpus = 1}}});
  Dataset dataset = Dataset::range(runtime, 240'000, 20'000);
  dataset = on_pool ? dataset.map_batches<CallCounter>({.actors = 2}, 0) : dataset.materialize();
  BatchReader batches = dataset.batches({.prefetch = 0});
  Numbers ids;
  for (int block = 0; block < 4; ++block)
    std::ranges::copy(numbers_of(batches.next()), std::back_inserter(ids));
  REQUIRE(kill(runtime.nodes().at(1).pid, SIGKILL) == 0);
  REQUIRE(testing::eventually([&] { return !runtime.nodes().at(1).alive; }));
  std::ranges::copy(numbers_of(std::move(batches)), std::back_inserter(ids));
  CHECK((ids == integers_below(240'000)));
}

TEST_CASE_METHOD(DataFixture, "a bad operator is refused by the call that receives it") {
  const Dataset dataset = Dataset::range(runtime, 1);
  CHECK_THROWS_AS(dataset.map_batches<never_added>(), Unregistered);
  CHECK_THROWS_WITH(dataset.map_batches<add_batch_size>({.batch_size = 0}), Contains("batch_size is 0"));
  CHECK_THROWS_AS(dataset.map_batches<CallCounter>({.actors = 2, .cpus = 1}, 0), Unschedulable);
  CHECK_THROWS_WITH(dataset.sort({{"nope"}}).count(), Contains("no column \"nope\"; the columns are: id"));
}

}  // namespace

void register_operator_tests(Registry& code) {
  add_function<add_remainder>(code, "add_remainder");
  add_function<add_batch_size>(code, "add_batch_size");
  add_function<is_below>(code, "is_below");
  add_function<leave_mark>(code, "leave_mark");
  add_class<GpuReporter>(code, "GpuReporter");
  add_class<CallCounter, std::int64_t>(code, "CallCounter");
}

}  // namespace troupe::datasets
