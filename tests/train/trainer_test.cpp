#include "train/tiny_job.hpp"

#include <catch2/catch.hpp>

#include <set>

namespace troupe::train {
namespace {

namespace fs = std::filesystem;
using Catch::Contains;

TEST_CASE_METHOD(TinyJob, "a run from files matches PyTorch, also when resumed in another layout",
                 "[ENGINE-1]") {
  config.run.steps = 4;
  config.run.workers = 3;
  std::vector<StepResult> results = train("out");
  CHECK_THROWS_WITH(train("out"), Contains("already holds a run"));

  config.run.steps = 10;
  config.run.workers = 2;
  config.run.zero_stage = 3;
  config.data.locality = false;
  std::ranges::copy(train("out", true), std::back_inserter(results));
  CHECK(results.size() == 10);
  testing::check_against_pytorch(results);

  config.data.shuffle = true;
  config.run.steps = 11;
  CHECK_THROWS_WITH(train("out", true), Contains("data.shuffle is true, but was false"));
}

TEST_CASE("the config's locality is obeyed on two trainer nodes and two others, and changes no loss") {
  testing::ScratchFolder folder;
  for (int file = 0; file < 12; ++file) {
    folder.write("rows/" + std::to_string(file) + ".csv",
                 "id,body\n1," + std::string(100'000, static_cast<char>('a' + file)));
  }
  const fs::path file = folder.write("run.toml", R"(
    model = {architecture = "gpt2", layers = 1, heads = 1, width = 8, context = 8, vocabulary = 256}
    data = {train = "rows", text_column = "body"}
    run = {steps = 4, batch = 16, workers = 2, device = "cpu"})");
  struct Outcome {
    std::vector<double> losses;
    std::set<NodeId> tokenizing_nodes;
    std::uint64_t moved_bytes = 0;
    std::size_t placed_by_locality = 0;
  };
  const auto train_with = [&](const std::string& locality) {
    // No node is ever full, which would send a task away from its input.
    const Runtime runtime = testing::start_cluster({.nodes = 4, .node_options = {{.cpus = 32}}});
    Outcome outcome;
    run(runtime,
        read_config(file, {"data.locality=" + locality, "run.output=" + (folder / locality).string()}),
        {.on_step = [&](const Metrics& metrics) { outcome.losses.push_back(metrics.at("loss")); }});
    for (const PlacementDecision& decision : runtime.placements()) {
      if (decision.what.starts_with("troupe.") && decision.reason == PlacementReason::Spread)
        outcome.tokenizing_nodes.insert(decision.node);
      outcome.placed_by_locality += decision.reason == PlacementReason::Locality ? 1 : 0;
    }
    for (const NodeInfo& node : runtime.nodes())
      outcome.moved_bytes += runtime.store_stats(node.id).received_bytes;
    return outcome;
  };
  const Outcome off = train_with("false");
  const Outcome on = train_with("true");
  CHECK(off.tokenizing_nodes.size() == 4);
  CHECK(off.placed_by_locality == 0);
  CHECK(on.placed_by_locality > 0);
  CHECK(on.moved_bytes < off.moved_bytes);
  CHECK(off.losses.size() == 4);
  CHECK(on.losses == off.losses);
}

TEST_CASE_METHOD(TinyJob, "a run resumed after a crash is the unbroken run, bit for bit",
                 "[CHECKPOINT-1][ORDER-1]") {
  config.data.shuffle = true;
  config.optimizer.schedule = Schedule::Cosine;
  config.run.steps = 14;  // Into a second epoch.
  config.run.checkpoint_every = 3;
  config.run.precision = GENERATE(Precision::Fp32, Precision::Bf16);
  train("out", true);
  const std::string unbroken = bytes_in(folder / "out/model/model.safetensors");
  CHECK(!exists(folder / "out/checkpoints/step-6"));

  // As if it had been killed while saving step 12, and while writing a line.
  remove_all(folder / "out/model");
  remove_all(folder / "out/checkpoints/step-14");
  remove(folder / "out/checkpoints/step-12/manifest.json");
  std::ofstream{folder / "out/metrics.jsonl", std::ios::app} << R"({"step":15,"lo)";
  CHECK(train("out", true).size() == 5);
  CHECK((bytes_in(folder / "out/model/model.safetensors") == unbroken));
  std::ifstream metrics{folder / "out/metrics.jsonl"};
  int lines = 0;
  for (std::string line; std::getline(metrics, line);)
    CHECK(line.starts_with("{\"step\":" + std::to_string(++lines) + ","));
  CHECK(lines == 14);
}

TEST_CASE_METHOD(TinyJob, "resuming removes nothing that the run did not write") {
  config.run.steps = 1;
  train("out");
  folder.write("out/model/README.md", "mine");
  config.run.steps = 2;
  CHECK(train("out", true).size() == 1);
  CHECK(bytes_in(folder / "out/model/README.md") == "mine");

  folder.write("other/checkpoints/step-7/pytorch_model.bin", "theirs");
  CHECK_THROWS_WITH(train("other", true), Catch::Contains("pytorch_model.bin is not Troupe's"));
  CHECK(bytes_in(folder / "other/checkpoints/step-7/pytorch_model.bin") == "theirs");
}

TEST_CASE_METHOD(TinyJob, "validation covers the whole set, although the batch does not divide it") {
  config.optimizer.learning_rate = 0;
  config.run.steps = 1;
  config.run.batch = 50;  // Every sequence there is.
  const double whole = train("whole")[0].loss;
  config.run.batch = 7;
  config.data.validation = config.data.train;
  train("parts");
  CHECK(last.at("validation_loss") == Approx(whole).epsilon(1e-5));
}

TEST_CASE_METHOD(TinyJob, "each line of metrics is also appended to the job's file") {
  setenv("TROUPE_JOB_METRICS", folder.write("job.jsonl", "earlier\n").c_str(), 1);
  train("out");
  unsetenv("TROUPE_JOB_METRICS");
  CHECK(bytes_in(folder / "job.jsonl") == "earlier\n" + bytes_in(folder / "out/metrics.jsonl"));
}

TEST_CASE_METHOD(TinyJob, "a run that diverges stops, and keeps its last good checkpoint") {
  config.optimizer.learning_rate = 1e30;
  config.run.checkpoint_every = 1;
  CHECK_THROWS_WITH(train("out"), Contains("diverged at step 2"));
  CHECK(verify_checkpoint(folder / "out/checkpoints/step-1").step == 1);
  CHECK(!exists(folder / "out/model"));

  // Here the loss is still finite, but the weights after the step are not.
  config.optimizer.learning_rate = 1e300;
  config.run.keep_checkpoints = 1;
  config.run.steps = 1;
  CHECK_THROWS_WITH(train("overflow"), Contains("diverged at step 1") && Contains("not saved"));
  CHECK(!exists(folder / "overflow/checkpoints/step-1/manifest.json"));
}

TEST_CASE_METHOD(TinyJob, "a run that keeps one checkpoint can go back from one that diverges") {
  config.run.keep_checkpoints = 1;
  config.run.checkpoint_every = 1;
  config.run.steps = 2;
  train("out");
  CHECK(!exists(folder / "out/checkpoints/step-1"));

  config.run.steps = 5;
  const double sound_rate = std::exchange(config.optimizer.learning_rate, 1e30);
  CHECK_THROWS_WITH(train("out", true), Contains("diverged at step 4") && Contains("step-3; remove that"));
  remove_all(folder / "out/checkpoints/step-3");
  config.optimizer.learning_rate = sound_rate;
  CHECK(train("out", true).size() == 3);
  CHECK(std::distance(std::filesystem::directory_iterator{folder / "out/checkpoints"}, {}) == 1);
}

TEST_CASE_METHOD(TinyJob, "a tensor split shares the batch in proportion, and changes only rounding",
                 "[ENGINE-1]") {
  const auto [split, shares] = GENERATE(table<std::vector<double>, std::string>(
      {{{3, 1}, "4, 1"}, {{0, 1}, "5"}, {{1, 0, 4}, "1, 4"}, {{100, 1}, "5"}, {{0, 0}, "3, 2"}}));
  config.run.workers = 1;
  config.run.tensor_split = split;
  config.run.micro_batch = 2;
  config.run.zero_stage = 3;
  config.run.recompute = true;
  testing::check_against_pytorch(train("out"));
  CHECK_THAT(notices, Contains("The workers take " + shares + " sequences"));
}

TEST_CASE_METHOD(TinyJob, "a run has 101 ranks, and its checkpoint resumes on 7", "[ENGINE-1]") {
  config.run.workers = 101;
  config.run.steps = 2;
  std::vector<StepResult> results = train("out");
  CHECK(verify_checkpoint(folder / "out/checkpoints/step-2").shards == 101);
  config.run.workers = 7;
  config.run.steps = 4;
  std::ranges::copy(train("out", true), std::back_inserter(results));
  CHECK(results.size() == 4);
  testing::check_against_pytorch(results);
}

TEST_CASE_METHOD(TinyJob, "bad data is named before a run leaves anything behind") {
  config.data.train = {folder / "gone.txt"};
  CHECK_THROWS_WITH(train("out"), Contains("data.train: ") && Contains("gone.txt does not exist"));
  config.data.train = {folder.write("short.txt", "123")};
  CHECK_THROWS_WITH(train("out"), Contains("there are 3 tokens in") && Contains("short.txt"));
  config.data.train = {folder.write("letters.txt", "0123401234012340x")};
  CHECK_THROWS_WITH(
      train("out"),
      Contains("letters.txt: token 120, at position 16, is outside the model's vocabulary of 53"));
  CHECK(!exists(folder / "out"));
}

}  // namespace
}  // namespace troupe::train
