#include <troupe/actors/monitoring.hpp>

#include "train/tiny_job.hpp"

#include <catch2/catch.hpp>

#include <csignal>

namespace troupe::train {
namespace {

/// Each line of a run's metrics, up to its loss.
std::vector<std::string> steps_and_losses(const std::filesystem::path& run) {
  std::vector<std::string> lines;
  std::ifstream file{run / "metrics.jsonl"};
  for (std::string line; std::getline(file, line);)
    lines.push_back(line.substr(0, line.find(",\"grad_norm")));
  return lines;
}

/// A run with several checkpoints, and the same run without a fault.
struct LongJob : TinyJob {
  LongJob() {
    std::string tokens;
    for (int i = 0; i < 300'000; ++i) tokens += {static_cast<char>((i / 3 + i % 7) % 53), '\0'};
    config.data.train = {folder.write("many/1.bin", tokens), folder.write("many/2.bin", tokens)};
    config.data.shuffle = true;
    config.run.steps = 60;
    config.run.checkpoint_every = 7;
    train("unbroken");
  }

  void once_at_step(double step, const std::function<void()>& fault) {
    after_step = [this, step, fault, done = false]() mutable {
      if (last.at("step") == step && !std::exchange(done, true)) fault();
    };
  }

  void check_as_unbroken() const {
    CHECK(steps_and_losses(folder / "out").size() == config.run.steps);
    CHECK(steps_and_losses(folder / "out") == steps_and_losses(folder / "unbroken"));
    CHECK((bytes_in(folder / "out/model/model.safetensors") ==
           bytes_in(folder / "unbroken/model/model.safetensors")));
  }

  [[nodiscard]] int pid_of_a_rank() const {
    int pid = 0;
    REQUIRE(testing::eventually([&] {
      for (const ProcessUsage& process : inspect_cluster(runtime, InspectionDepth::Usage).processes) {
        if (process.role == ProcessUsage::Role::Actors) pid = process.pid;
      }
      return pid != 0;
    }));
    return pid;
  }
};

TEST_CASE_METHOD(LongJob, "a run that loses a worker ends as an unbroken one, with each step once") {
  const int signal = GENERATE(SIGKILL, SIGTERM);  // Either ends a worker, if it comes to that one alone.
  once_at_step(10, [&] { kill(pid_of_a_rank(), signal); });
  setenv("TROUPE_JOB_METRICS", folder.write("job/metrics.jsonl", "").c_str(), 1);
  train("out");
  unsetenv("TROUPE_JOB_METRICS");
  CHECK_THAT(notices, Catch::Contains("Restarting the gang (1 of at most 3)"));
  check_as_unbroken();
  const std::vector<std::string> shown = steps_and_losses(folder / "job");
  CHECK(std::set(shown.begin(), shown.end()).size() == shown.size());
}

TEST_CASE_METHOD(LongJob, "a run that loses a node, and the token blocks on it, ends as an unbroken one") {
  once_at_step(10, [&] {
    CHECK(runtime.store_stats(NodeId{2}).blocks > 0);
    kill(runtime.nodes().back().pid, SIGKILL);
  });
  train("out");
  CHECK_THAT(notices, Catch::Contains("2 workers on 1 node"));
  check_as_unbroken();
}

TEST_CASE_METHOD(LongJob, "with no restarts a lost worker ends the run, which can be resumed") {
  config.run.max_restarts = 0;
  once_at_step(10, [&] { kill(pid_of_a_rank(), SIGKILL); });
  CHECK_THROWS_AS(train("out"), ActorDied);
  train("out", true);
  check_as_unbroken();
}

TEST_CASE_METHOD(LongJob, "a run that is asked to stop saves its last step") {
  config.run.checkpoint_every.reset();
  once_at_step(3, [&] { stopping = true; });
  CHECK_THROWS_AS(train("out"), Cancelled);
  CHECK(Checkpoints{folder / "out/checkpoints"}.newest() == steps_and_losses(folder / "out").size());
  stopping = false;
  train("out", true);
  check_as_unbroken();
}

TEST_CASE_METHOD(LongJob, "a stopped run that keeps one checkpoint holds its spare") {
  config.run.checkpoint_every = 1;
  config.run.keep_checkpoints = 1;
  once_at_step(3, [&] { stopping = true; });
  CHECK_THROWS_AS(train("out"), Cancelled);
  CHECK(std::distance(std::filesystem::directory_iterator{folder / "out/checkpoints"}, {}) == 2);
}

TEST_CASE_METHOD(TinyJob, "a resume needs no model.from, and takes none of its own output for data") {
  create_directory(folder / "data");
  rename(folder / "tokens.bin", folder / "data/tokens.bin");
  config.data.train = {folder / "data"};
  config.run.steps = 4;
  std::vector<StepResult> results = train("data/out");
  remove_all(folder / "start");
  config.run.steps = 10;
  std::ranges::copy(train("data/out", true), std::back_inserter(results));
  CHECK(results.size() == 10);
  testing::check_against_pytorch(results);
  CHECK_THROWS_WITH(train("elsewhere", true), Catch::Contains("start"));
}

TEST_CASE_METHOD(TinyJob, "a resume names a damaged shard, or what differs in the model") {
  config.model = {.shape = {.layers = 1,
                            .heads = 2,
                            .width = 8,
                            .context = 11,
                            .vocabulary = 53,
                            .architecture = Architecture::Llama}};
  config.run.steps = 1;
  train("out");
  config.run.steps = 2;
  config.model.shape.rotary.base *= 2;
  CHECK_THROWS_WITH(train("out", true), Catch::Contains("another rotary base"));
  config.model.shape.rotary.base /= 2;
  ++config.model.shape.vocabulary;
  CHECK_THROWS_WITH(train("out", true), Catch::Contains("embed_tokens.weight [53, 8]"));
  --config.model.shape.vocabulary;
  std::fstream{folder / "out/checkpoints/step-1/shard-1.safetensors"}
      .seekp(-3, std::ios::end)
      .write("odd", 3);
  CHECK_THROWS_WITH(train("out", true), Catch::Contains("shard-1.safetensors fails its checksum"));
}

TEST_CASE_METHOD(TinyJob, "a checkpoint of the first release resumes to the losses that that release gave") {
  // That release wrote all of the folder. Its metrics go on for three steps past the checkpoint.
  std::filesystem::copy(RELEASED_RUN, folder / "released", std::filesystem::copy_options::recursive);
  std::ifstream lines{folder / "released/out/metrics.jsonl"};
  std::vector<double> expected;
  for (std::string line; std::getline(lines, line);)
    expected.push_back(std::stod(line.substr(line.find("loss") + 6)));
  REQUIRE(expected.size() == 6);
  CHECK(verify_checkpoint(folder / "released/out/checkpoints/step-3").shards == 2);

  config = read_config(folder / "released/run.toml");
  const std::vector<StepResult> results = train("released/out", true);
  REQUIRE(results.size() == 3);
  for (std::size_t step = 0; step < 3; ++step)
    CHECK(results[step].loss == Approx(expected[3 + step]).epsilon(1e-5));
}

}  // namespace
}  // namespace troupe::train
