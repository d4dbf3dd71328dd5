#include <troupe/actors/runtime.hpp>
#include <troupe/datasets/batch.hpp>
#include <troupe/train/rlhf.hpp>
#include <troupe/train/train.hpp>

#include "download_bar.hpp"
#include "options.hpp"
#include "post_training_commands.hpp"
#include "progress_bar.hpp"
#include "reader_advice.hpp"
#include "stop_signals.hpp"
#include "training_run.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>

namespace troupe::cli {
namespace {

namespace rlhf = train::rlhf;

std::set<rlhf::Phase> phases_named(const std::vector<std::string>& numbers) {
  std::set<rlhf::Phase> phases;
  for (const std::string& number : numbers) {
    if (number != "1" && number != "2" && number != "3") {
      throw InvalidArgument{
          fmt::format("--step has \"{}\"; it takes 1, 2 or 3, or several, as in `--step 2 3`", number)};
    }
    phases.insert(static_cast<rlhf::Phase>(number[0] - '0'));
  }
  return phases;
}

std::string shell_word(const std::string& word) {
  const auto plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view{"/.,_-+=:@"}.find(static_cast<char>(letter)) != std::string_view::npos;
  };
  if (std::ranges::all_of(word, plain)) return word;
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? std::string{R"('\'')"} : std::string{letter};
  return quoted + "'";
}

/// The same override, with any path in it as `config` resolved it.
std::string from_any_folder(const std::string& assignment, const rlhf::Config& config) {
  const std::map<std::string, std::vector<std::string>> paths{
      {"model.from", {config.model.from}},         {"reward.from", {config.reward_from}},
      {"data.tokenizer", {config.data.tokenizer}}, {"run.output", {config.output}},
      {"data.train", config.data.train},           {"data.validation", config.data.validation}};
  std::string key = assignment.substr(0, assignment.find('='));
  std::erase(key, ' ');
  if (!paths.contains(key)) return assignment;
  std::vector<std::string> values = paths.at(key);
  if (values.size() == 1) return key + "=" + values[0];
  std::ranges::transform(values, values.begin(), datasets::to_json);
  return fmt::format("{}=[{}]", key, fmt::join(values, ","));
}

/// What runs `phases` again, from any folder and whatever is on the PATH.
std::string command_to_resume(const std::string& file, const std::vector<std::string>& overrides,
                              const rlhf::Config& config, const std::set<rlhf::Phase>& phases) {
  const std::filesystem::path troupe =
      std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "bin/troupe";
  std::string command =
      fmt::format("{} rlhf {} --step", shell_word(troupe), shell_word(std::filesystem::absolute(file)));
  for (const rlhf::Phase phase : phases) command += fmt::format(" {}", static_cast<int>(phase));
  command += " --resume";
  for (const std::string& assignment : overrides)
    command += " --set " + shell_word(from_any_folder(assignment, config));
  return command;
}

/// It does not throw, so a reader that has gone cannot keep the step from saving.
void tell(const std::string& text) { std::fputs(text.c_str(), stderr); }

void report_to_bar(rlhf::Options& options, ProgressBar& bar) {
  options.on_notice = [&](const std::string& sentence) { tell(bar.interrupt() + sentence + "\n"); };
  options.on_start = [&](rlhf::Phase /*phase*/, std::uint64_t steps) {
    bar = ProgressBar{steps, terminal_columns()};
  };
  options.on_step = [&](rlhf::Phase /*phase*/, const std::map<std::string, double>& metrics) {
    tell(bar.update({static_cast<std::uint64_t>(metrics.at("step")), metrics.at("loss"),
                     metrics.at("tokens_per_s"), std::chrono::duration<double>{metrics.at("step_s")}}));
  };
}

}  // namespace

int run_rlhf(Arguments arguments) {
  std::string file;
  std::vector<std::string> steps;
  std::vector<std::string> overrides;
  rlhf::Options options;
  options.hub = hub_options_for_command();
  Options parser{"rlhf",
                 "Fine-tunes a model (step 1), trains a reward model (2) and runs PPO (3), on rows of "
                 "prompt, chosen and\nrejected. Prints the folder of the last step's model."};
  parser.required("CONFIG", file, "A TOML file")
      .several("--step", steps, "Only these of 1, 2 and 3")
      .repeated("--set", overrides, "section.key=value, in place of the file's")
      .flag("--resume", options.resume, "Each step goes on from its newest complete checkpoint");
  if (!parser.parse(arguments)) return 0;
  if (!steps.empty()) options.phases = phases_named(steps);

  const rlhf::Config config = rlhf::read_config(file, overrides);
  ProgressBar bar{1, terminal_columns()};
  report_to_bar(options, bar);
  options.stop_requested = stop_signalled;
  std::size_t workers = 1;
  for (const rlhf::Phase phase : options.phases) workers = std::max(workers, config.of(phase).run.workers);
  Runtime runtime = start(rlhf_code(), cluster_for_training(workers));
  try {
    fmt::print("{}\n", rlhf::run(runtime, config, options).string());
  } catch (const rlhf::PhaseFailed& failure) {
    const std::set<rlhf::Phase> left{options.phases.find(failure.phase()), options.phases.end()};
    const Error told{failure.code(),
                     fmt::format("step {} did not finish: {}\nIts log is {}\nTo run it again:\n  {}",
                                 static_cast<int>(failure.phase()), failure.what(),
                                 log_of(config, failure.phase()).string(),
                                 command_to_resume(file, overrides, config, left))};
    tell(bar.interrupt());
    if (failure.code() != ErrorCode::Cancelled) told.raise();
    options.on_notice(told.what());
    runtime.shutdown();
    end_if_stop_signalled();
    return exit_failure;
  } catch (const Error& error) {
    Error{error.code(), with_reader_advice(error.what())}.raise();
  }
  return 0;
}

}  // namespace troupe::cli
