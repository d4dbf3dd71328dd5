#include <troupe/train/train.hpp>

#include "files/json.hpp"
#include "files/output_file.hpp"
#include "rlhf/phases.hpp"
#include "rlhf/rlhf_config.hpp"

#include <fmt/core.h>

namespace troupe::train::rlhf {
namespace {

/// Returns the file's name in a list, or no name if there are no rows.
std::vector<std::string> write_chosen(const Preferences& rows, const std::filesystem::path& file) {
  if (rows.empty()) return {};
  std::string lines;
  for (const Preference& row : rows) {
    Json messages = Json::array();
    for (const Message& message : row.answered(row.chosen))
      messages.push_back({{"role", message.role}, {"content", message.content}});
    lines += Json{{"messages", std::move(messages)}}.dump() + "\n";
  }
  write_atomically(file, lines);
  return {file};
}

}  // namespace

void fine_tune(const Session& session) {
  train::Config config = training_config(session.config, Phase::Sft);
  const std::filesystem::path folder = config.run.output;
  config.data.train = write_chosen(session.rows, folder / "train.jsonl");
  config.data.validation = write_chosen(session.held_out, folder / "validation.jsonl");

  const Options& given = session.options;
  RunOptions options{
      .resume = given.resume, .on_notice = session.notify, .stop_requested = given.stop_requested};
  options.on_start = [&](std::uint64_t steps) {
    if (given.on_start) given.on_start(Phase::Sft, steps);
  };
  options.on_step = [&](const Metrics& metrics) {
    if (given.on_step) given.on_step(Phase::Sft, metrics);
    if (metrics.contains("validation_loss"))
      session.notify(fmt::format("Validation loss {:.4f}", metrics.at("validation_loss")));
  };
  train::run(session.context, config, options);
}

}  // namespace troupe::train::rlhf
