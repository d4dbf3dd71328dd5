// A config file's locality setting, on two trainer nodes and two others, of one CPU each.

#include <troupe/datasets/datasets.hpp>
#include <troupe/train/train.hpp>

#include "support/cluster.hpp"
#include "support/scratch_folder.hpp"

#include <arrow/table.h>
#include <catch2/catch.hpp>

#include <set>

namespace troupe::train {
namespace {

using datasets::Batch;
using datasets::Dataset;

constexpr int file_count = 48;
const std::set<NodeId> trainer_nodes{NodeId{1}, NodeId{2}};

void start_worker() {}

Batch as_it_is(const Batch& rows) { return rows; }

std::vector<std::string> rows_of_rank(Context& context, const datasets::Feeds& feeds, std::size_t rank) {
  std::vector<std::string> rows;
  for (const Batch& row : feeds.batches(context, "train", rank, 0, {.batch_size = 1}))
    rows.push_back(datasets::to_json_lines(row));
  return rows;
}

struct FourNodes {
  explicit FourNodes(bool locality) {
    for (int file = 0; file < file_count; ++file) {
      folder.write("rows/" + std::to_string(file) + ".csv",
                   "id,body\n" + std::to_string(file) + "," +
                       std::string(100'000, static_cast<char>('a' + file % 26)));
    }
    // Spread tasks pass over a node that is busy, as one is while its first worker starts.
    for (const NodeInfo& node : runtime.nodes()) runtime.call<start_worker>({.node = node.id}).get();
    config = read_config(folder.write("run.toml", std::string{R"(
      model = {architecture = "gpt2", layers = 1, heads = 1, width = 8, context = 8, vocabulary = 256}
      run = {steps = 4, batch = 32, workers = 2, device = "cpu", output = "out"}
      [data]
      train = "rows"
      text_column = "body"
      locality = )"} + (locality ? "true" : "false")));
  }

  [[nodiscard]] std::set<NodeId> nodes_of(std::string_view what) const {
    std::set<NodeId> nodes;
    for (const PlacementDecision& decision : runtime.placements()) {
      if (decision.what.ends_with(what)) nodes.insert(decision.node);
    }
    return nodes;
  }

  [[nodiscard]] bool used_locality() const {
    return std::ranges::any_of(runtime.placements(), [](const PlacementDecision& decision) {
      return decision.reason == PlacementReason::Locality || decision.reason == PlacementReason::DataNodeFull;
    });
  }

  [[nodiscard]] std::uint64_t received_bytes() const {
    std::uint64_t bytes = 0;
    for (const NodeInfo& node : runtime.nodes()) bytes += runtime.store_stats(node.id).received_bytes;
    return bytes;
  }

  [[nodiscard]] std::vector<double> losses() const {
    std::vector<double> each;
    run(runtime, config, {.on_step = [&](const Metrics& metrics) { each.push_back(metrics.at("loss")); }});
    return each;
  }

  /// Maps blocks that all lie on one trainer node, and splits them between both. Returns the rows, sorted.
  std::multiset<std::string> feed_ranks() {
    const std::optional<bool> locality = config.data.locality;
    const auto table = Dataset::read(runtime, config.data.train).to_table();
    const Dataset rows =
        Dataset::from_table(runtime, *table).with({.map_locality = locality, .split_locality = locality});
    const datasets::Feeds feeds{{{"train", rows.map_batches<as_it_is>()}}, {.ranks = 2}};
    std::vector<Future<std::vector<std::string>>> shares;
    shares.reserve(trainer_nodes.size());
    for (const NodeId node : trainer_nodes)
      shares.push_back(
          runtime.call<rows_of_rank>({.cpus = 0, .memory = 1, .node = node}, feeds, shares.size()));
    std::multiset<std::string> arrived;
    for (const std::vector<std::string>& share : get_all(shares)) arrived.insert(share.begin(), share.end());
    stats = feeds.stats("train");
    return arrived;
  }

  Runtime runtime = testing::start_cluster({.nodes = 4, .node_options = {{.cpus = 1}}});
  testing::ScratchFolder folder;
  Config config;
  datasets::Stats stats;
};

TEST_CASE("the trainer tokenizes on all nodes with locality off, moves less with it on, and learns the same",
          "[PLACE-1][ORDER-1]") {
  const FourNodes off{false};
  const std::vector<double> losses = off.losses();
  REQUIRE(losses.size() == 4);
  CHECK(off.nodes_of("troupe.train.Rank").size() == 2);
  CHECK(off.nodes_of("tokenize").size() == 4);
  CHECK_FALSE(off.used_locality());

  const FourNodes on{true};
  CHECK(on.losses() == losses);
  CHECK(on.used_locality());
  CHECK(on.received_bytes() < off.received_bytes());
}

TEST_CASE("a run's dataset maps on all nodes with locality off, moves less with it on, and has the same rows",
          "[PLACE-1][SPLIT-1]") {
  FourNodes off{false};
  const std::multiset<std::string> rows = off.feed_ranks();
  CHECK(std::set(rows.begin(), rows.end()).size() == file_count);
  CHECK(off.stats.stages.at(1).name == "map_batches(as_it_is)");
  CHECK(off.stats.stages.at(1).blocks.size() == 4);
  CHECK_FALSE(off.used_locality());

  FourNodes on{true};
  CHECK((on.feed_ranks() == rows));
  CHECK(on.stats.moved_bytes() < off.stats.moved_bytes());
}

}  // namespace
}  // namespace troupe::train

void troupe::testing::register_code(Registry& code) {
  train::add_to(code);
  datasets::add_function<train::as_it_is>(code, "as_it_is");
  code.add<train::rows_of_rank>("rows_of_rank").add<train::start_worker>("start_worker");
}
