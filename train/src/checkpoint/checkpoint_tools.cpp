#include <troupe/runtime/error.hpp>
#include <troupe/train/checkpoint.hpp>

#include "checkpoint/checkpoint_files.hpp"
#include "files/hugging_face.hpp"
#include "files/output_file.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace troupe::train {
namespace {

constexpr std::size_t most_shards = 65'536;

struct VerifiedCheckpoint {
  explicit VerifiedCheckpoint(const std::filesystem::path& folder) : reader{folder}, layout{reader.layout()} {
    reader.verify();
  }

  [[nodiscard]] ModelFiles model_files(const std::filesystem::path& folder) const {
    ModelFiles model = ModelFiles::parse(reader.manifest().run.model_texts, folder / Manifest::file_name);
    reader.require_layout(trained_part(model.layout()));
    return model;
  }

  CheckpointReader reader;
  Layout layout;
};

}  // namespace

CheckpointSummary verify_checkpoint(const std::filesystem::path& checkpoint) {
  const VerifiedCheckpoint verified{checkpoint};
  const Manifest& manifest = verified.reader.manifest();
  return {manifest.run.step, manifest.shards.size(), count_parameters(verified.layout)};
}

void reshard_checkpoint(const std::filesystem::path& checkpoint, const std::filesystem::path& destination,
                        std::size_t shards) {
  if (shards == 0 || shards > most_shards) {
    throw InvalidArgument{
        fmt::format("the number of shards is {}; it must be from 1 to {}", shards, most_shards)};
  }
  VerifiedCheckpoint source{checkpoint};
  const RunRecord& run = source.reader.manifest().run;
  PendingFolder pending{destination};
  const CheckpointWriter writer{pending.path(), source.layout, {shards}};
  std::vector<ShardSeal> seals(shards);
  for (std::size_t rank = 0; rank < shards; ++rank) {
    seals[rank] =
        writer.write_shard({rank}, run.step, std::bind_front(&CheckpointReader::read, &source.reader));
  }
  writer.write_manifest(run, seals);
  pending.publish();
}

void export_checkpoint(const std::filesystem::path& checkpoint, const std::filesystem::path& destination) {
  export_checkpoint(checkpoint, destination, Precision::Fp32);
}

void export_checkpoint(const std::filesystem::path& checkpoint, const std::filesystem::path& destination,
                       Precision precision) {
  VerifiedCheckpoint source{checkpoint};
  const ParameterSource weights = source.reader.source(State::Weights);
  if (source.reader.manifest().run.model_texts.empty()) {
    PendingFolder pending{destination};
    write_weights(pending.path() / "model.safetensors", source.layout, weights, precision);
    pending.publish();
    return;
  }
  save_model(destination, source.model_files(checkpoint), weights, precision);
}

void export_in_place(const std::filesystem::path& checkpoint, const std::filesystem::path& folder,
                     Precision precision) {
  VerifiedCheckpoint source{checkpoint};
  write_model_files(folder, source.model_files(checkpoint), source.reader.source(State::Weights), precision);
}

ParameterSource checkpoint_weights(const std::filesystem::path& checkpoint) {
  return [checkpoint, source = std::make_shared<VerifiedCheckpoint>(checkpoint)](
             const Parameter& parameter, std::size_t first, std::span<float> values) {
    const Layer& saved = source->layout.front();
    const auto found = std::ranges::find(saved, parameter.name, &Parameter::name);
    if (found == saved.end() || found->rows != parameter.rows || found->cols != parameter.cols) {
      throw InvalidArgument{fmt::format("{} has no tensor {} of {} by {}", checkpoint.string(),
                                        parameter.name, parameter.rows, parameter.cols)};
    }
    source->reader.read(State::Weights, parameter, first, values);
  };
}

}  // namespace troupe::train
