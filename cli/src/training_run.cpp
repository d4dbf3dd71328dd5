#include "training_run.hpp"

#include "command.hpp"
#include "progress_bar.hpp"
#include "reader_advice.hpp"
#include "stop_signals.hpp"

#include <fmt/core.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>

namespace troupe::cli {
namespace {

/// Unlike fmt::print it does not throw, so a reader that has gone cannot keep the run from saving.
void show_progress(const std::string& text) { std::fputs(text.c_str(), stderr); }

}  // namespace

StartOptions cluster_for_training(std::size_t workers) {
  StartOptions options{.log = log_with_reader_advice};
  const char* address = std::getenv("TROUPE_ADDRESS");
  if (address == nullptr || *address == '\0') options.nodes = workers > 1 ? 2 : 1;
  return options;
}

int run_training(const Registry& code, const train::RunConfig& run, train::RunOptions options,
                 const char* metric, const TrainingWork& work) {
  ProgressBar bar{run.steps, terminal_columns()};
  options.on_start = [&](std::uint64_t steps) { bar = ProgressBar{steps, terminal_columns()}; };
  options.on_notice = [&](const std::string& sentence) {
    show_progress(fmt::format("{}{}\n", bar.interrupt(), sentence));
  };
  options.on_step = [&](const train::Metrics& metrics) {
    show_progress(bar.update({static_cast<std::uint64_t>(metrics.at("step")), metrics.at(metric),
                              metrics.at("tokens_per_s"), std::chrono::duration<double>{metrics.at("step_s")},
                              metric}));
    if (const auto found = metrics.find(std::string{"validation_"} + metric); found != metrics.end())
      options.on_notice(
          fmt::format("Validation {} {:.4f} after step {:.0f}", metric, found->second, metrics.at("step")));
  };
  std::atomic<bool> told = false;
  options.stop_requested = [&] {
    if (!stop_signalled()) return false;
    if (!told.exchange(true)) options.on_notice("Saving after this step, then stopping");
    return true;
  };
  Runtime runtime = start(code, cluster_for_training(run.workers));
  try {
    fmt::print("{}\n", work(runtime, options).string());
  } catch (const Cancelled& stopped) {
    options.on_notice(stopped.what());
    runtime.shutdown();
    end_if_stop_signalled();
    return exit_failure;
  } catch (const Error& error) {
    fmt::print(stderr, "{}", bar.interrupt());
    Error{error.code(), with_reader_advice(error.what())}.raise();
  } catch (...) {
    fmt::print(stderr, "{}", bar.interrupt());
    throw;
  }
  return 0;
}

}  // namespace troupe::cli
