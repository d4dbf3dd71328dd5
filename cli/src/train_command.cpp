#include <troupe/actors/runtime.hpp>
#include <troupe/train/train.hpp>

#include "download_bar.hpp"
#include "options.hpp"
#include "progress_bar.hpp"
#include "stop_signals.hpp"
#include "training_commands.hpp"

#include <fmt/core.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <utility>

namespace troupe::cli {
namespace {

StartOptions cluster_for(const train::Config& config) {
  const char* address = std::getenv("TROUPE_ADDRESS");
  if (address != nullptr && *address != '\0') return {};
  return {.nodes = config.run.workers > 1 ? 2 : 1};
}

/// Unlike fmt::print it does not throw, so a reader that has gone cannot keep the run from saving.
void show_progress(const std::string& text) { std::fputs(text.c_str(), stderr); }

void print_plan(const train::MemoryEstimate& estimate, train::DeviceChoice device) {
  const auto size = [](double bytes) {
    constexpr double mib = 1 << 20U;
    return bytes < 1024 * mib ? fmt::format("{:.1f} MiB", bytes / mib)
                              : fmt::format("{:.1f} GiB", bytes / 1024 / mib);
  };
  fmt::print("parameters   {}\ntrained      {}\n", estimate.parameters, estimate.trained_parameters);
  if (device == train::DeviceChoice::Cpu) {
    fmt::print("memory       {}\n", size(estimate.device_bytes + estimate.host_bytes));
  } else {
    fmt::print("GPU memory   {}\nhost memory  {}\n", size(estimate.device_bytes), size(estimate.host_bytes));
  }
}

}  // namespace

const Registry& training_code() {
  static const Registry code = [] {
    Registry registry;
    train::add_trainer_to(registry);
    return registry;
  }();
  return code;
}

int run_train(Arguments arguments) {
  std::string file;
  std::vector<std::string> overrides;
  train::RunOptions options{.hub = hub_options_for_command()};
  bool plan = false;
  Options parser{"train", "Trains a model, and prints the folder that it is saved in."};
  parser.required("CONFIG", file, "A TOML file")
      .repeated("--set", overrides, "section.key=value, in place of the file's")
      .flag("--resume", options.resume, "Go on from the newest complete checkpoint")
      .flag("--plan", plan, "Print the memory that each worker would need, and do not train");
  if (!parser.parse(arguments)) return 0;

  const train::Config config = train::read_config(file, overrides);
  if (plan) {
    print_plan(train::estimate_memory(config, options), config.run.device);
    return 0;
  }
  ProgressBar bar{config.run.steps, terminal_columns()};
  options.on_start = [&](std::uint64_t steps) { bar = ProgressBar{steps, terminal_columns()}; };
  options.on_notice = [&](const std::string& sentence) {
    show_progress(fmt::format("{}{}\n", bar.interrupt(), sentence));
  };
  options.on_step = [&](const train::Metrics& metrics) {
    show_progress(
        bar.update({static_cast<std::uint64_t>(metrics.at("step")), metrics.at("loss"),
                    metrics.at("tokens_per_s"), std::chrono::duration<double>{metrics.at("step_s")}}));
    if (metrics.contains("validation_loss")) {
      options.on_notice(fmt::format("Validation loss {:.4f} after step {:.0f}", metrics.at("validation_loss"),
                                    metrics.at("step")));
    }
  };
  std::atomic<bool> told = false;
  options.stop_requested = [&] {
    if (!stop_signalled()) return false;
    if (!told.exchange(true)) options.on_notice("Saving after this step, then stopping");
    return true;
  };
  Runtime runtime = start(training_code(), cluster_for(config));
  try {
    fmt::print("{}\n", train::run(runtime, config, options).string());
  } catch (const Cancelled& stopped) {
    options.on_notice(stopped.what());
    runtime.shutdown();
    end_if_stop_signalled();
    return exit_failure;
  } catch (...) {
    fmt::print(stderr, "{}", bar.interrupt());
    throw;
  }
  return 0;
}

}  // namespace troupe::cli
