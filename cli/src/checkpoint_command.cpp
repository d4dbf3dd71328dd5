#include <troupe/datasets/object_store.hpp>
#include <troupe/runtime/error.hpp>
#include <troupe/train/checkpoint.hpp>

#include "options.hpp"
#include "training_commands.hpp"

#include <fmt/core.h>

namespace troupe::cli {
namespace {

constexpr std::string_view checkpoint_usage =
    "troupe checkpoint verify CHECKPOINT\n"
    "troupe checkpoint reshard CHECKPOINT DESTINATION --shards N\n"
    "troupe checkpoint export CHECKPOINT DESTINATION [--precision fp32|bf16]";

constexpr std::string_view checkpoint_commands =
    "Commands:\n"
    "  verify      Check every shard against the manifest\n"
    "  reshard     Write the same state as another number of shards\n"
    "  export      Write the weights as a Hugging Face model folder\n";

constexpr const char* checkpoint_help = "A folder such as runs/example/checkpoints/step-100";
constexpr const char* destination_help = "A new or empty folder";

bool is_folder_without_manifest(const std::filesystem::path& given) {
  if (!datasets::is_remote(given.native())) return is_directory(given) && !exists(given / "manifest.json");
  return !datasets::find_object(given / "manifest.json");
}

/// A run's folder, or its `checkpoints`, is easily taken for a checkpoint.
void refuse_folder_of_checkpoints(const std::filesystem::path& given) {
  if (!is_folder_without_manifest(given)) return;
  for (const std::filesystem::path& folder : {given, given / "checkpoints"}) {
    const train::Checkpoints checkpoints{folder};
    if (const std::optional<std::uint64_t> step = checkpoints.newest()) {
      throw InvalidData{
          fmt::format("{} has no manifest.json, so it is not a complete checkpoint; did you mean {}?",
                      given.string(), (folder / checkpoints.path_of(*step).filename()).string())};
    }
  }
}

void verify(Arguments arguments) {
  std::string folder;
  Options parser{"checkpoint verify", "Checks every shard against the manifest."};
  if (!parser.required("CHECKPOINT", folder, checkpoint_help).parse(arguments)) return;
  refuse_folder_of_checkpoints(folder);
  const train::CheckpointSummary summary = train::verify_checkpoint(folder);
  fmt::print("{} is good: step {}, {} parameters, {} shard{}\n", folder, summary.step, summary.parameters,
             summary.shards, summary.shards == 1 ? "" : "s");
}

void reshard(Arguments arguments) {
  std::string folder;
  std::string destination;
  std::string shards;
  Options parser{"checkpoint reshard", "Writes the same state as another number of shards."};
  parser.required("CHECKPOINT", folder, checkpoint_help)
      .required("DESTINATION", destination, destination_help)
      .required("--shards", shards, "How many to write");
  if (!parser.parse(arguments)) return;
  refuse_folder_of_checkpoints(folder);
  train::reshard_checkpoint(folder, destination, parse_count("--shards", shards));
}

void export_model(Arguments arguments) {
  std::string folder;
  std::string destination;
  std::optional<std::string> precision;
  Options parser{"checkpoint export", "Writes the weights as a Hugging Face model folder or PEFT adapter."};
  parser.required("CHECKPOINT", folder, checkpoint_help)
      .required("DESTINATION", destination, destination_help)
      .optional("--precision", precision, "fp32 or bf16 (fp32)");
  if (!parser.parse(arguments)) return;
  refuse_folder_of_checkpoints(folder);
  train::export_checkpoint(folder, destination, parse_precision(precision));
}

}  // namespace

int run_checkpoint(Arguments arguments) {
  const std::string_view action = arguments.size() > 1 ? arguments[1] : "";
  if (action == "verify") {
    verify(arguments.subspan(1));
  } else if (action == "reshard") {
    reshard(arguments.subspan(1));
  } else if (action == "export") {
    export_model(arguments.subspan(1));
  } else if (action == "--help" || action == "-h") {
    fmt::print("Usage:\n{}\n\n{}", checkpoint_usage, checkpoint_commands);
  } else {
    throw InvalidArgument{fmt::format("checkpoint takes one of these forms:\n{}", checkpoint_usage)};
  }
  return 0;
}

}  // namespace troupe::cli
