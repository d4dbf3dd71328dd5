// The program behind `troupe rlhf`, `dpo` and `grpo`. Its workers are this program again.

#include <troupe/actors/runtime.hpp>
#include <troupe/train/dpo.hpp>
#include <troupe/train/grpo.hpp>

#include "download_bar.hpp"
#include "options.hpp"
#include "post_training_commands.hpp"
#include "training_run.hpp"

#include <array>

namespace troupe::cli {
namespace {

struct ConfigCall {
  std::string file;
  std::vector<std::string> overrides;
  train::RunOptions options{.hub = hub_options_for_command()};

  [[nodiscard]] bool parse(const std::string& command, const std::string& description, Arguments arguments) {
    Options parser{command, description};
    parser.required("CONFIG", file, "A TOML file")
        .repeated("--set", overrides, "section.key=value, in place of the file's")
        .flag("--resume", options.resume, "Go on from the newest complete checkpoint");
    return parser.parse(arguments);
  }
};

}  // namespace

const Registry& rlhf_code() {
  static const Registry code = [] {
    Registry registry;
    train::add_to(registry);
    return registry;
  }();
  return code;
}

int run_dpo(Arguments arguments) {
  ConfigCall call;
  if (!call.parse("dpo", "Tunes a model to prefer each row's chosen answer, and prints its folder.",
                  arguments))
    return 0;
  const train::dpo::Config config = train::dpo::read_config(call.file, call.overrides);
  return run_training(rlhf_code(), config.training.run, call.options, "loss",
                      [&](const Context& context, const train::RunOptions& options) {
                        return train::dpo::run(context, config, options);
                      });
}

int run_grpo(Arguments arguments) {
  ConfigCall call;
  if (!call.parse("grpo", "Tunes a model towards the answers that earn a reward, and prints its folder.",
                  arguments))
    return 0;
  const train::grpo::Config config = train::grpo::read_config(call.file, call.overrides);
  return run_training(rlhf_code(), config.training.run, call.options, "reward",
                      [&](const Context& context, const train::RunOptions& options) {
                        return train::grpo::run(context, config, options);
                      });
}

}  // namespace troupe::cli

int main(int argc, char** argv) {
  using namespace troupe::cli;
  troupe::serve_if_worker(rlhf_code(), argc, argv);
  constexpr auto commands =
      std::to_array<Command>({{"rlhf", "", run_rlhf}, {"dpo", "", run_dpo}, {"grpo", "", run_grpo}});
  return dispatch(commands, {argv, static_cast<std::size_t>(argc)});
}
