#include <troupe/train/model_tools.hpp>

#include "download_bar.hpp"
#include "options.hpp"
#include "training_commands.hpp"

namespace troupe::cli {

int run_merge(Arguments arguments) {
  std::string adapter;
  std::string destination;
  std::optional<std::string> base;
  std::optional<std::string> precision;
  Options parser{"merge", "Adds a LoRA adapter to its base model, and writes the result as a model folder."};
  parser.required("ADAPTER", adapter, "A PEFT adapter's folder or hub name")
      .required("DESTINATION", destination, "A new or empty folder")
      .optional("--base", base, "The base model's folder or hub name (the one that the adapter names)")
      .optional("--precision", precision, "fp32 or bf16 (fp32)");
  if (!parser.parse(arguments)) return 0;
  train::merge_adapter(adapter, destination,
                       {base.value_or(""), parse_precision(precision), hub_options_for_command()});
  return 0;
}

}  // namespace troupe::cli
