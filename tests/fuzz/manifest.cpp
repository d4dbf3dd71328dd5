// Instrument: train/src/checkpoint/{checkpoint_files,manifest}.cpp train/src/files/{json,safetensors}.cpp

#include "checkpoint/manifest.hpp"

#include "checkpoint/checkpoint_files.hpp"
#include "support/scratch_folder.hpp"
#include "targets.hpp"

namespace troupe::fuzz {

void manifest(std::string_view input) {
  static testing::ScratchFolder folder;
  folder.write(train::Manifest::file_name, input);
  const train::CheckpointReader reader{folder.path()};
  const train::Manifest& read = reader.manifest();
  const auto is_inside = [](const std::string& name) {
    // The system reads a name only as far as its first zero byte.
    return !name.empty() && name[0] != '.' &&
           name.find_first_of(std::string_view{"/\0", 2}) == std::string::npos;
  };
  for (const train::ShardRecord& shard : read.shards)
    insist(is_inside(shard.file), "a shard is in the folder");
  for (const auto& [name, text] : read.run.model_texts)
    insist(is_inside(name), "a model's file is in the folder");

  read.write(folder.path());
  const train::Manifest again = train::Manifest::read(folder.path());
  insist(again.tensors == read.tensors && again.shards.size() == read.shards.size() &&
             again.run.step == read.run.step && again.run.model_texts == read.run.model_texts,
         "a manifest survives being written again");
}

}  // namespace troupe::fuzz
