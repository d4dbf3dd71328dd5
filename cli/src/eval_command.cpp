#include <troupe/actors/runtime.hpp>
#include <troupe/train/model_tools.hpp>

#include "download_bar.hpp"
#include "options.hpp"
#include "reader_advice.hpp"
#include "training_commands.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

namespace troupe::cli {

int run_eval(Arguments arguments) {
  std::string model;
  train::EvaluationOptions options;
  std::vector<std::string> files;
  std::vector<std::string> data_keys;
  std::optional<std::string> length;
  std::optional<std::string> device;
  std::optional<std::string> precision;
  std::optional<std::string> workers;
  std::optional<std::string> micro_batch;
  bool json = false;
  Options parser{"eval", "Prints a model's loss and perplexity on text or conversations."};
  parser.required("MODEL", model, model_help)
      .positional("FILE", files, "Files, folders or globs, as for data.train")
      .optional("--sequence-length", length, "Tokens in a sequence (the model's context)")
      .repeated("--set", data_keys, "data.key=value, as in a training config")
      .optional("--device", device, "cpu or cuda (cpu)")
      .optional("--precision", precision, "fp32 or bf16 (fp32)")
      .optional("--workers", workers, "How many share the sequences (1)")
      .optional("--micro-batch", micro_batch, "The sequences that a worker takes at once (1)")
      .flag("--json", json, "Print loss, perplexity, tokens and sequences as JSON");
  if (!parser.parse(arguments)) return 0;
  train::set_data_keys(options.data, data_keys);
  if (!options.data.train.empty())
    throw InvalidArgument{"--set cannot give data.train; the files are the arguments after MODEL"};
  options.data.train = files;
  if (length) options.data.sequence_length = parse_count("--sequence-length", *length);
  if (workers) options.workers = parse_count("--workers", *workers);
  if (micro_batch) options.micro_batch = parse_count("--micro-batch", *micro_batch);
  if (options.workers == 0 || options.micro_batch == 0)
    throw InvalidArgument{"--workers and --micro-batch must be at least 1"};
  options.device = parse_choice<train::DeviceChoice>("--device", device, {"cpu", "cuda"});
  options.precision = parse_precision(precision);
  options.on_notice = [](const std::string& sentence) { fmt::print(stderr, "{}\n", sentence); };
  options.hub = hub_options_for_command();

  const Runtime runtime = start(training_code(), {.log = log_with_reader_advice});
  train::Evaluation result;
  try {
    result = train::evaluate(runtime, model, options);
  } catch (const Error& error) {
    Error{error.code(), with_reader_advice(error.what())}.raise();
  }
  if (json) {
    const nlohmann::ordered_json figures{{"loss", result.loss},
                                         {"perplexity", result.perplexity},
                                         {"tokens", result.tokens},
                                         {"sequences", result.sequences}};
    fmt::print("{}\n", figures.dump());
  } else {
    fmt::print("loss        {:.4f}\nperplexity  {:.4f}\ntokens      {}\nsequences   {}\n", result.loss,
               result.perplexity, result.tokens, result.sequences);
  }
  return 0;
}

}  // namespace troupe::cli
