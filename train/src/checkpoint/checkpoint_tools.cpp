#include <troupe/runtime/error.hpp>
#include <troupe/train/checkpoint.hpp>

#include "checkpoint/checkpoint_files.hpp"
#include "files/hugging_face.hpp"
#include "files/output_file.hpp"
#include "model/layout.hpp"

namespace troupe::train {
namespace {

struct VerifiedCheckpoint {
  explicit VerifiedCheckpoint(const std::filesystem::path& folder)
      : reader{folder},
        model{ModelFiles::parse(reader.manifest().run.model_texts, folder / Manifest::file_name)},
        layout{model_layout(model.shape)} {
    reader.require_layout(layout);
    reader.verify();
  }

  CheckpointReader reader;
  ModelFiles model;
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
  if (shards == 0 || shards > INT32_MAX) {
    throw InvalidArgument{"the number of shards is " + std::to_string(shards) +
                          "; it must be from 1 to 2^31 - 1"};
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
  VerifiedCheckpoint source{checkpoint};
  save_model(destination, source.model, source.reader.source(State::Weights));
}

}  // namespace troupe::train
