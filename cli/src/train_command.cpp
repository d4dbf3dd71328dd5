#include "download_bar.hpp"
#include "options.hpp"
#include "training_commands.hpp"
#include "training_run.hpp"

#include <fmt/core.h>

namespace troupe::cli {
namespace {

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
  return run_training(training_code(), config.run, options, "loss",
                      [&](const Context& context, const train::RunOptions& reporting) {
                        return train::run(context, config, reporting);
                      });
}

}  // namespace troupe::cli
