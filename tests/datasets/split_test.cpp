#include "datasets/rows.hpp"

#include <csignal>

namespace troupe::datasets {
namespace {

struct Consumed {
  Array<std::int64_t> ids;
  Position position;

  MSGPACK_DEFINE(ids, position)
};

struct Consumer {
  Context& context;

  explicit Consumer(Context& own) : context{own} {}

  Consumed take(const Split& split, std::size_t index, std::uint64_t epoch, int most_batches) const {
    BatchReader batches = split.batches(context, index, epoch, {.batch_size = 1000});
    Numbers ids;
    for (Batch batch; most_batches-- > 0 && (batch = batches.next());) {
      std::ranges::copy(numbers_of(batch), std::back_inserter(ids));
    }
    return {std::move(ids), batches.position()};
  }

  void die(const Split& split, std::size_t index) const {
    BatchReader batches = split.batches(context, index);
    batches.next();
    (void)raise(SIGKILL);
  }

  std::size_t count(const Feeds& feeds, const std::string& name, std::size_t rank) const {
    return numbers_of(feeds.batches(context, name, rank)).size();
  }
};

/// Consumer i is on `nodes[i]`.
std::vector<Consumed> consume(const Context& context, const Split& split,
                              const std::vector<std::uint32_t>& nodes, std::uint64_t epoch = 0,
                              int most_batches = INT32_MAX) {
  std::vector<Future<Consumed>> shares;
  shares.reserve(nodes.size());
  for (const std::uint32_t node : nodes) {
    shares.push_back(context.spawn<Consumer>({.node = NodeId{node}})
                         .call<&Consumer::take>(split, shares.size(), epoch, most_batches));
  }
  return get_all(shares);
}

Numbers joined_ids(const std::vector<Consumed>& shares) {
  Numbers ids;
  for (const Consumed& share : shares) ids.insert(ids.end(), share.ids.begin(), share.ids.end());
  return ids;
}

Batch unchanged(const Batch& batch) { return batch; }

TEST_CASE_METHOD(DataFixture, "a split gives each row to one consumer, or counts it as dropped",
                 "[SPLIT-1]") {
  const bool equal = GENERATE(false, true);
  const Split split{Dataset::range(runtime, 5000, 700), {.consumers = 3, .equal = equal}};
  const std::vector<Consumed> shares = consume(runtime, split, {1, 1, 1});
  CHECK(sorted(joined_ids(shares)) == integers_below(equal ? 4998 : 5000));
  CHECK(split.stats().dropped_rows == (equal ? 2 : 0));
  CHECK(shares[1].ids.size() == (equal ? 1666 : 1500));
}

TEST_CASE_METHOD(DataFixture, "a saved position resumes among another number of consumers", "[SPLIT-1]") {
  const Dataset dataset = Dataset::range(runtime, 10'000, 900).shuffle(7).repartition(7);
  const std::vector<Consumed> before =
      consume(runtime, Split{dataset, {.consumers = 2, .equal = true}}, {1, 1}, 4, 2);
  Position position = before[0].position;
  position.merge(before[1].position);
  CHECK(position.rows() == 4000);
  const std::string saved = position.to_string();
  CHECK_THROWS_AS(Position::parse(saved.substr(0, saved.size() - 5)), InvalidData);

  const Split resumed{dataset, {.consumers = 3, .equal = true, .resume = Position::parse(saved)}};
  std::vector<Consumed> shares = consume(runtime, resumed, {1, 1, 1}, 4);
  shares.insert(shares.end(), before.begin(), before.end());
  CHECK(sorted(joined_ids(shares)) == integers_below(10'000));

  const Split alone{dataset, {}};
  CHECK((numbers_of(alone.batches(runtime, 0, 0)) == numbers_of(dataset.batches())));
  CHECK((numbers_of(alone.batches(runtime, 0, 1)) != numbers_of(dataset.batches())));
}

TEST_CASE_METHOD(DataFixture, "a consumer that dies or never comes is an error for the others") {
  const Dataset dataset = Dataset::range(runtime, 1'000'000'000, 20'000).with({.memory_budget = 1 << 20});
  const Split split{dataset, {.consumers = 2}};
  const Future<void> death = runtime.spawn<Consumer>().call<&Consumer::die>(split, 1);
  CHECK_THROWS_WITH(numbers_of(split.batches(runtime, 0)), Contains("consumer") && Contains("died"));

  const Split impatient{dataset, {.consumers = 2, .patience = std::chrono::milliseconds{50}}};
  CHECK_THROWS_WITH(numbers_of(impatient.batches(runtime, 0)),
                    Contains("consumer 1 of the split has taken nothing"));
}

TEST_CASE_METHOD(DataFixture, "a run says by name which datasets go whole to each rank") {
  const std::map<std::string, Dataset> named{{"train", Dataset::range(runtime, 11)},
                                             {"held", Dataset::range(runtime, 5)}};
  CHECK_THROWS_WITH(Feeds(named, {.whole = {"hold"}}),
                    Contains("no dataset \"hold\"; the datasets are: held, train"));
  const Feeds feeds{named, {.ranks = 2, .whole = {"held"}}};
  CHECK_THROWS_AS(feeds.batches(runtime, "test", 0), InvalidArgument);
  const auto other = runtime.spawn<Consumer>();
  for (const char* name : {"train", "held"}) {
    const Future<std::size_t> theirs = other.call<&Consumer::count>(feeds, name, 1);
    CHECK(numbers_of(feeds.batches(runtime, name, 0)) == integers_below(5));
    CHECK(theirs.get() == 5);
  }
}

TEST_CASE("locality that is off stays off, and locality that is on moves fewer bytes", "[ORDER-3]") {
  // With these CPUs and this budget no node is ever full, which would send a task away from its input.
  const Runtime runtime = testing::start_cluster({.nodes = 4, .node_options = {{.cpus = 8}}});
  // Blocks that lie on one trainer node must not draw the maps there.
  const auto table = Dataset::range(runtime, 320'000, 10'000).to_table();
  const auto run = [&](const Dataset& input, bool locality) {
    const Split split{input.map_batches<unchanged>().with(
                          {.memory_budget = 1 << 20, .map_locality = locality, .split_locality = locality}),
                      {.consumers = 2}};
    CHECK((sorted(joined_ids(consume(runtime, split, {2, 1}))) == integers_below(320'000)));
    return split.stats();
  };
  const Stats off = run(Dataset::from_table(runtime, *table), false);
  CHECK(off.stages.at(1).blocks.size() == 4);
  const Stats on = run(Dataset::from_table(runtime, *table), true);
  CHECK(on.moved_bytes() < off.moved_bytes());
}

TEST_CASE("a split prefers a consumer's own node only if it is told to") {
  const Runtime runtime = testing::start_cluster({.nodes = 2, .node_options = {{.cpus = 1}}});
  const Dataset blocks = Dataset::range(runtime, 160'000, 10'000).materialize();
  const auto moved = [&](bool locality, const std::vector<std::uint32_t>& nodes) {
    const Split split{blocks.with({.split_locality = locality}), {.consumers = 2, .equal = true}};
    consume(runtime, split, nodes);
    return split.stats().moved_bytes();
  };
  // Dealt in turn, every block is remote in one of the two arrangements.
  CHECK(moved(true, {1, 2}) + moved(true, {2, 1}) < moved(false, {1, 2}) + moved(false, {2, 1}));
}

TEST_CASE_METHOD(DataFixture, "later options leave locality off, and the budget as it was") {
  const Dataset off = Dataset::range(runtime, 1)
                          .with({.memory_budget = 8 << 20, .map_locality = false, .split_locality = false});
  for (const Dataset& later : {off.with({.progress = true}), Dataset::range(runtime, 1).union_with(off)})
    CHECK_THAT(later.explain(), Contains("budget 8 MiB, map locality off, split locality off"));
}

TEST_CASE("no dataset turns on the locality that its cluster has off") {
  const Runtime runtime = testing::start_cluster({.locality = false});
  CHECK_THROWS_AS(Dataset::range(runtime, 1).with({.split_locality = true}), InvalidArgument);
  CHECK_THAT(Dataset::range(runtime, 1).explain(), Contains("map locality off, split locality off"));
}

}  // namespace

void register_split_tests(Registry& code) {
  add_function<unchanged>(code, "unchanged");
  code.add_actor<Consumer>("Consumer")
      .add<&Consumer::take>("take")
      .add<&Consumer::die>("die")
      .add<&Consumer::count>("count");
}

}  // namespace troupe::datasets
