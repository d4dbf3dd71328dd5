// Instrument: train/src/config/*.cpp train/src/models/shape_rules.cpp train/src/hub/names.cpp
// train/src/tensor_split.cpp

#include <troupe/train/config.hpp>

#include "config/config_rules.hpp"
#include "support/scratch_folder.hpp"
#include "targets.hpp"

namespace troupe::fuzz {

/// A config, and after each zero byte what a --set gives.
void config(std::string_view input) {
  static testing::ScratchFolder folder;
  const std::filesystem::path file = folder.write("run.toml", take_piece(input));
  std::vector<std::string> overrides;
  while (!input.empty()) overrides.emplace_back(take_piece(input));
  const train::Config read = train::read_config(file, overrides);
  if (read.model.from.empty()) train::check_shape(read.model.shape);
  train::check_config(read, read.model.from.empty() ? read.model.shape : train::ModelShape{.context = 64});
  insist(read.run.workers > 0 && read.run.batch > 0 && (read.run.steps > 0) != read.run.epochs.has_value(),
         "a run has workers, a batch and one length");
}

}  // namespace troupe::fuzz
