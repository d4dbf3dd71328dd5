#include <troupe/compute/cpu_device.hpp>
#include <troupe/datasets/text.hpp>
#include <troupe/train/checkpoint.hpp>

#include "checkpoint/checkpoint_files.hpp"
#include "compute/rank_threads.hpp"
#include "files/hugging_face.hpp"
#include "support/scratch_folder.hpp"
#include "train/tiny_run.hpp"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include <catch2/catch.hpp>

#include <csignal>
#include <set>

namespace troupe::train {
namespace {

namespace fs = std::filesystem;
using Catch::Contains;

void made_up_state(State state, const Parameter& parameter, std::size_t first, std::span<float> values) {
  Parameter noisy = parameter;
  noisy.initial_deviation = 1;
  initial_weights(static_cast<std::uint64_t>(state))(noisy, first, values);
}

void write_checkpoint(const fs::path& folder, const ModelShape& shape, std::size_t shards,
                      std::uint64_t step = 7) {
  const Layout layout = model_layout(shape);
  const CheckpointWriter writer{folder, layout, {shards}};
  std::vector<ShardSeal> seals(shards);
  for (std::size_t rank = 0; rank < shards; ++rank)
    seals[rank] = writer.write_shard({rank}, step, made_up_state);
  writer.write_manifest({.step = step, .model_texts = ModelFiles::describe(shape).texts}, seals);
}

bool gives_made_up(const ParameterSource& source, State state, const ModelShape& shape) {
  for (const Layer& layer : model_layout(shape)) {
    for (const Parameter& parameter : layer) {
      std::vector<float> expected(parameter.size());
      std::vector<float> actual(parameter.size());
      made_up_state(state, parameter, 0, expected);
      source(parameter, 0, actual);
      if (actual != expected) return false;
    }
  }
  return true;
}

/// Lowers one of this process's limits for as long as it lives.
class Limit {
 public:
  Limit(int resource, rlim_t most) : resource_{resource} {
    getrlimit(resource, &before_);
    const rlimit lowered{most, before_.rlim_max};
    setrlimit(resource, &lowered);
  }
  Limit(const Limit&) = delete;
  Limit& operator=(const Limit&) = delete;
  ~Limit() { setrlimit(resource_, &before_); }

 private:
  int resource_;
  rlimit before_{};
};

/// Calls `body` with each rank's optimizer of one made-up vector, and returns what rank 0 got.
template <class Body>
auto with_optimizers(std::size_t ranks, std::size_t elements, const Body& body) {
  const auto on_rank = [&](compute::Collective& group) {
    const auto device = compute::make_cpu_device(1);
    ShardedOptimizer optimizer{{{{.name = "w", .cols = elements}}}, {.zero_stage = 3}, *device, group};
    return body(optimizer);
  };
  return testing::on_rank_threads(ranks, on_rank).front();
}

std::vector<float> saved_state_of(ShardedOptimizer& optimizer) {
  std::vector<float> all;
  for (const State state : saved_states)
    std::ranges::copy(optimizer.gather(state, "w"), std::back_inserter(all));
  return all;
}

std::vector<float> save_made_up(const Checkpoints& checkpoints, std::size_t ranks, std::size_t elements,
                                const RunRecord& record) {
  return with_optimizers(ranks, elements, [&](ShardedOptimizer& optimizer) {
    for (const State state : saved_states) optimizer.load(state, std::bind_front(made_up_state, state));
    checkpoints.save(optimizer, record);
    return saved_state_of(optimizer);
  });
}

TEST_CASE("what some ranks saved, others restore bit for bit") {
  const auto [elements, savers, restorers] = GENERATE(table<std::size_t, std::size_t, std::size_t>(
      {{10, 128, 3}, {10, 1, 128}, {20'000, 128, 64}, {20'000, 64, 128}, {20'000, 101, 7}}));
  CAPTURE(elements, savers, restorers);
  testing::ScratchFolder folder;
  const Checkpoints checkpoints{folder / "saved"};
  const std::vector<float> saved =
      save_made_up(checkpoints, savers, elements, {.step = 5, .notes = {{"a", "é"}}});
  const auto restored = with_optimizers(restorers, elements, [&](ShardedOptimizer& optimizer) {
    const RunRecord record = checkpoints.restore(optimizer).value_or(RunRecord{});
    return std::tuple{record.step, record.notes.at("a"), saved_state_of(optimizer)};
  });
  CHECK((restored == std::tuple{5, "é", saved}));
}

TEST_CASE("the tools work on a checkpoint that is no language model's") {
  testing::ScratchFolder folder;
  std::vector<float> weights = save_made_up(Checkpoints{folder.path()}, 2, 300, {.step = 1});
  weights.resize(300);
  reshard_checkpoint(folder / "step-1", folder / "three", 3);
  std::vector<float> read(300);
  checkpoint_weights(folder / "three")({.name = "w", .cols = 300}, 0, read);
  CHECK(read == weights);
  CHECK_THROWS_WITH(checkpoint_weights(folder / "three")({.name = "w", .cols = 301}, 0, read),
                    Contains("no tensor w"));
  export_checkpoint(folder / "three", folder / "model");
  read.assign(300, 0);
  SafetensorsFile{folder / "model/model.safetensors"}.read("w", 0, read);
  CHECK(read == weights);
}

TEST_CASE("the last few checkpoints are kept, and none is overwritten") {
  testing::ScratchFolder folder;
  const Checkpoints checkpoints{folder.path(), 2};
  folder.write("notes.txt", "mine");
  for (const std::uint64_t step : {8, 9, 10, 100}) save_made_up(checkpoints, 2, 10, {.step = step});
  std::set<std::string> names;
  for (const auto& entry : fs::directory_iterator{folder.path()}) names.insert(entry.path().filename());
  CHECK(names == std::set<std::string>{"notes.txt", "step-10", "step-100"});
  CHECK_THROWS_AS(save_made_up(checkpoints, 2, 10, {.step = 10}), AlreadyExists);
}

TEST_CASE("SIGKILL or a failed write during a save leaves the previous checkpoint good", "[CHECKPOINT-1]") {
  testing::ScratchFolder folder;
  const Checkpoints checkpoints{folder.path(), 1};
  save_made_up(checkpoints, 1, 1000, {.step = 1});
  const bool killed = GENERATE(true, false);
  const rlim_t most_bytes = GENERATE(5000U, 20'000U);  // Within the shard, and within the manifest.
  const pid_t child = fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    std::signal(SIGXFSZ, killed ? +[](int) { std::raise(SIGKILL); } : SIG_IGN);
    try {
      with_optimizers(1, 1000, [&](ShardedOptimizer& optimizer) {
        optimizer.load(State::Weights, initial_weights(1));
        const Limit room{RLIMIT_FSIZE, most_bytes};
        checkpoints.save(optimizer, {.step = 2, .notes = {{"long", std::string(30'000, '.')}}});
        return 0;
      });
    } catch (const IoError&) {
      _exit(3);
    }
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  CHECK((killed ? WTERMSIG(status) == SIGKILL : WEXITSTATUS(status) == 3));
  CHECK(exists(folder / "step-2/shard-0.safetensors"));
  CHECK(checkpoints.newest() == 1U);
  CHECK(verify_checkpoint(checkpoints.path_of(1)).step == 1);
  save_made_up(checkpoints, 1, 1000, {.step = 2});
  CHECK(verify_checkpoint(checkpoints.path_of(2)).step == 2);
}

TEST_CASE("resharding keeps every bit, at any number of shards, with few open files") {
  // Its token table is large enough to reach into a thousand shards.
  const ModelShape shape{.layers = 1, .heads = 1, .width = 9, .context = 3, .vocabulary = 14'221};
  testing::ScratchFolder folder;
  fs::path current = folder / "first";
  write_checkpoint(current, shape, 1);
  const Limit descriptors{RLIMIT_NOFILE, 32};
  for (const std::size_t shards : {99, 100, 101, 7, 128, 64, 128, 1000, 1}) {
    CAPTURE(shards);
    const fs::path next = current.string() + "-" + std::to_string(shards);
    reshard_checkpoint(std::exchange(current, next), next, shards);
    CheckpointReader reader{current};
    CHECK(reader.manifest().shards.size() == shards);
    for (const State state : saved_states) CHECK(gives_made_up(reader.source(state), state, shape));
  }
  export_checkpoint(current, folder / "model");
  CHECK(gives_made_up(open_weights(folder / "model", model_layout(shape)), State::Weights, shape));
  CHECK_THROWS_AS(export_checkpoint(current, folder / "model"), AlreadyExists);
}

TEST_CASE("a damaged checkpoint is refused, naming the damage", "[CHECKPOINT-1][CHECKPOINT-2]") {
  const ModelShape shape = testing::TinyRun{}.model;
  testing::ScratchFolder folder;
  const fs::path checkpoint = folder / "step-7";
  const fs::path shard = checkpoint / "shard-1.safetensors";
  write_checkpoint(checkpoint, shape, 3);
  const auto edit_manifest = [&](const std::string& from, const std::string& to) {
    std::string text = datasets::read_text(checkpoint / "manifest.json", 1'000'000);
    folder.write("step-7/manifest.json", text.replace(text.find(from), from.size(), to));
  };
  const auto refused_with = [&](const std::string& message) {
    CHECK_THROWS_WITH(verify_checkpoint(checkpoint), Contains(message));
    CHECK_THROWS_WITH(export_checkpoint(checkpoint, folder / "model"), Contains(message));
    CHECK(!exists(folder / "model"));
  };

  SECTION("stray files and other file names are no damage") {
    rename(shard, checkpoint / "renamed");
    edit_manifest("shard-1.safetensors", "renamed");
    folder.write("step-7/shard-1.safetensors", "stray");
    CHECK(verify_checkpoint(checkpoint).shards == 3);
  }
  SECTION("missing") {
    remove(shard);
    refused_with("shard-1.safetensors is missing");
  }
  SECTION("cut short") {
    resize_file(shard, 100);
    refused_with("shard-1.safetensors has 100 bytes");
  }
  SECTION("altered") {
    std::fstream{shard}.seekp(-3, std::ios::end).write("odd", 3);
    refused_with("shard-1.safetensors fails its checksum");
  }
  SECTION("foreign") {
    write_checkpoint(folder / "step-8", shape, 3, 8);
    rename(folder / "step-8/shard-1.safetensors", shard);
    refused_with("shard-1.safetensors fails its checksum");
  }
  SECTION("unfinished") {
    remove(checkpoint / "manifest.json");
    refused_with("not a complete checkpoint");
  }
  SECTION("a gap") {
    edit_manifest("\"first\": 0", "\"first\": 1");
    refused_with("do not cover transformer.wte.weight");
  }
  SECTION("a later format") {
    edit_manifest("\"version\": 1", "\"version\": 2");
    refused_with("format version 2");
  }
  SECTION("another model") {
    ModelShape longer = shape;
    longer.context = 14;
    CHECK_THROWS_WITH(
        CheckpointReader{checkpoint}.require_layout(model_layout(longer)),
        Contains("transformer.wpe.weight [13, 21] where this one has transformer.wpe.weight [14, 21]"));
  }
}

TEST_CASE("a folder of checkpoints that cannot be listed is not taken for an empty one") {
  const testing::ScratchFolder folder;
  CHECK(!Checkpoints{folder / "absent"}.newest());
  fs::create_symlink("loop", folder / "loop");  // Unlike a lack of permission, this stops root too.
  CHECK_THROWS_WITH(Checkpoints{folder / "loop"}.newest(),
                    Contains("cannot list the folder") && Contains("loop"));
}

}  // namespace
}  // namespace troupe::train
