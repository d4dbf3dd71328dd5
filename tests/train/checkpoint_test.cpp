#include <troupe/datasets/text.hpp>
#include <troupe/train/checkpoint.hpp>

#include "checkpoint/checkpoint_files.hpp"
#include "files/hugging_face.hpp"
#include "support/scratch_folder.hpp"
#include "train/tiny_run.hpp"

#include <catch2/catch.hpp>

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

TEST_CASE("resharding keeps every bit, at any number of shards") {
  // Its token table is large enough to reach into a thousand shards.
  const ModelShape shape{.layers = 1, .heads = 1, .width = 9, .context = 3, .vocabulary = 14'221};
  testing::ScratchFolder folder;
  fs::path current = folder / "first";
  write_checkpoint(current, shape, 1);
  for (const std::size_t shards : {99, 100, 101, 7, 128, 64, 1000, 2}) {
    CAPTURE(shards);
    reshard_checkpoint(current, folder / std::to_string(shards), shards);
    current = folder / std::to_string(shards);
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

}  // namespace
}  // namespace troupe::train
