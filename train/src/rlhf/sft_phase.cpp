#include <troupe/datasets/files.hpp>
#include <troupe/train/train.hpp>

#include "chat/message_parser.hpp"
#include "files/output_file.hpp"
#include "files/paths.hpp"
#include "rlhf/phases.hpp"
#include "rlhf/rlhf_config.hpp"
#include "trainer/run_folder.hpp"

#include <fmt/core.h>

namespace troupe::train::rlhf {
namespace {

std::string chosen_lines(const Preferences& rows) {
  std::string lines;
  for (const Preference& row : rows)
    lines += R"({"messages":)" + messages_json(row.answered(row.chosen)) + "}\n";
  return lines;
}

/// Returns the file's name in a list, or no name if there are no lines.
std::vector<std::string> write_lines(const std::string& lines, const std::filesystem::path& file) {
  if (lines.empty()) return {};
  write_atomically(file, lines);
  return {file};
}

/// The trainer would notice only another number of tokens, and nothing at all once it has finished.
void require_same_rows(const std::string& lines, const std::filesystem::path& file) {
  const RunFolder folder{file.parent_path()};
  if (!path_exists(file) || !folder.checkpoints().newest()) return;
  if (datasets::InputFile{file}.read_some(0, lines.size() + 1) == lines) return;
  throw InvalidArgument{
      fmt::format("cannot resume: the rows are no longer those of {}. To start this step afresh, remove {}",
                  file.string(), folder.path().string())};
}

}  // namespace

void fine_tune(const PhaseInputs& inputs) {
  train::Config config = training_config(inputs.config, Phase::Sft);
  const std::filesystem::path folder = config.run.output;
  const std::string lines = chosen_lines(inputs.rows);
  require_same_rows(lines, folder / "train.jsonl");
  config.data.columns.clear();  // They named the columns of the user's files.
  config.data.train = write_lines(lines, folder / "train.jsonl");
  config.data.validation = write_lines(chosen_lines(inputs.held_out), folder / "validation.jsonl");

  RunOptions options = inputs.run_options({});
  options.on_step = [&](const Metrics& metrics) {
    if (inputs.options.on_step) inputs.options.on_step(Phase::Sft, metrics);
    if (metrics.contains("validation_loss"))
      inputs.notify(fmt::format("Validation loss {:.4f}", metrics.at("validation_loss")));
  };
  train::run(inputs.context, config, options);
}

}  // namespace troupe::train::rlhf
