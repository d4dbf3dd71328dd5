#include <troupe/actors/runtime.hpp>
#include <troupe/gpu/discovery.hpp>
#include <troupe/train/generate.hpp>
#include <troupe/train/tensor_split.hpp>

#include "download_bar.hpp"
#include "options.hpp"
#include "training_commands.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

namespace troupe::cli {
namespace {

struct GenerateCall {
  std::string model;
  std::vector<std::string> prompts;
  train::Generator::Batch tokens;
  train::GeneratorOptions loading;
  train::SamplingOptions sampling;
  bool json = false;
};

std::vector<std::int32_t> parse_tokens(std::string_view list) {
  std::vector<std::int32_t> tokens;
  for (std::size_t begin = 0; begin <= list.size();) {
    const std::size_t end = std::min(list.find(',', begin), list.size());
    std::string_view entry = list.substr(begin, end - begin);
    entry.remove_prefix(std::min(entry.find_first_not_of(' '), entry.size()));
    const std::uint64_t token = parse_count("--tokens", entry.substr(0, entry.find_last_not_of(' ') + 1));
    if (token > INT32_MAX)
      throw InvalidArgument{fmt::format("--tokens has {}, which is outside any vocabulary", token)};
    tokens.push_back(static_cast<std::int32_t>(token));
    begin = end + 1;
  }
  return tokens;
}

std::optional<GenerateCall> parse_generate(Arguments arguments) {
  GenerateCall call;
  std::vector<std::string> tokens;
  std::optional<std::string> max_tokens;
  std::optional<std::string> temperature;
  std::optional<std::string> top_k;
  std::optional<std::string> top_p;
  std::optional<std::string> seed;
  std::optional<std::string> device;
  std::optional<std::string> precision;
  std::optional<std::string> tensor_split;
  std::optional<std::string> split_mode;
  Options parser{"generate", "Continues prompts."};
  parser.required("MODEL", call.model, model_help)
      .repeated("--prompt", call.prompts, "The text to continue; repeat it for a batch")
      .repeated("--tokens", tokens, "Token ids in place of text, such as 5,17,2")
      .optional("--max-tokens", max_tokens, "The most tokens to add (100)")
      .optional("--temperature", temperature, "0 always takes the likeliest token (1)")
      .optional("--top-k", top_k, "Draw among this many of the likeliest tokens; 0 for all (0)")
      .optional("--top-p", top_p, "Draw among the likeliest tokens that hold this probability (1)")
      .optional("--seed", seed, "The same seed gives the same tokens (1)")
      .optional("--device", device, "cpu or cuda (cpu)")
      .optional("--precision", precision, "fp32 or bf16 (fp32)")
      .flag("--json", call.json, "Print tokens, text and weight_bytes as JSON")
      .optional("--tensor-split", tensor_split,
                "Each device's share of the model, such as 3,1 (by free memory)")
      .optional("--split-mode", split_mode, "layer or row (layer)");
  if (!parser.parse(arguments)) return std::nullopt;
  if (call.prompts.empty() == tokens.empty()) throw InvalidArgument{"give either --prompt or --tokens"};
  std::ranges::transform(tokens, std::back_inserter(call.tokens), parse_tokens);
  if (max_tokens) call.sampling.max_tokens = parse_count("--max-tokens", *max_tokens);
  if (temperature) call.sampling.temperature = parse_number("--temperature", *temperature);
  if (top_k) call.sampling.top_k = parse_count("--top-k", *top_k);
  if (top_p) call.sampling.top_p = parse_number("--top-p", *top_p);
  if (seed) call.sampling.seed = parse_count("--seed", *seed);
  call.loading.device = parse_choice<train::DeviceChoice>("--device", device, {"cpu", "cuda"});
  call.loading.precision = parse_precision(precision);
  call.loading.hub = hub_options_for_command();
  call.loading.split_mode = parse_choice<train::SplitMode>("--split-mode", split_mode, {"layer", "row"});
  if (tensor_split) call.loading.tensor_split = train::parse_tensor_split(*tensor_split, "--tensor-split");
  return call;
}

/// One device of this machine needs no actors.
bool needs_cluster(const train::GeneratorOptions& loading) {
  const char* address = std::getenv("TROUPE_ADDRESS");
  return (address != nullptr && *address != '\0') || !loading.tensor_split.empty() ||
         (loading.device == train::DeviceChoice::Cuda && gpu::discover().gpus.size() > 1);
}

void print_now(std::string_view text) {
  fmt::print("{}", text);
  std::fflush(stdout);
}

std::string text_of(const train::Generator& generator, std::span<const std::int32_t> tokens) {
  if (!tokens.empty() && generator.is_end_token(tokens.back())) tokens = tokens.first(tokens.size() - 1);
  return generator.tokenizer().value().decode_continuation(tokens);
}

/// Prints each prompt with its continuation, the first as it comes.
void stream_text(train::Generator& generator, GenerateCall& call) {
  std::string unprinted = call.prompts.front();  // Held back until the prompts have been accepted.
  std::vector<std::int32_t> pending;
  call.sampling.on_prompt_token = [&](std::size_t prompt, std::int32_t token) {
    if (prompt != 0) return;
    pending.push_back(token);
    const std::string text = text_of(generator, pending);
    // A token may end within a character, which the next ones then complete.
    if (text.ends_with("\uFFFD") && pending.size() < 64) return;
    print_now(std::exchange(unprinted, "") + text);
    pending.clear();
  };
  const train::Generator::Batch made = generator.generate_batch(call.tokens, call.sampling);
  print_now(unprinted + text_of(generator, pending) + "\n");
  for (std::size_t prompt = 1; prompt < made.size(); ++prompt) {
    print_now("\n" + call.prompts[prompt] + text_of(generator, made[prompt]) + "\n");
  }
}

void print_json(const train::Generator& generator, const train::Generator::Batch& made) {
  nlohmann::json results = nlohmann::json::array();
  for (const std::vector<std::int32_t>& tokens : made) {
    results.push_back({{"tokens", tokens}, {"weight_bytes", generator.weight_bytes_by_entry()}});
    if (generator.tokenizer()) results.back()["text"] = text_of(generator, tokens);
  }
  fmt::print("{}\n", (made.size() == 1 ? results.front() : results).dump());
}

void generate_with(train::Generator generator, GenerateCall& call) {
  for (const std::string& prompt : call.prompts) {
    const std::optional<train::Tokenizer>& tokenizer = generator.tokenizer();
    if (!tokenizer) {
      throw InvalidArgument{call.model +
                            " has no tokenizer.json, so it cannot take --prompt; give ids with --tokens"};
    }
    if (const auto warning = tokenizer->drop_warning(prompt)) fmt::print(stderr, "--prompt: {}\n", *warning);
    call.tokens.push_back(tokenizer->encode_prompt(prompt));
  }
  if (call.json) {
    print_json(generator, generator.generate_batch(call.tokens, call.sampling));
  } else if (!call.prompts.empty()) {
    stream_text(generator, call);
  } else {
    for (const auto& tokens : generator.generate_batch(call.tokens, call.sampling))
      fmt::print("{}\n", fmt::join(tokens, ","));
  }
}

}  // namespace

int run_generate(Arguments arguments) {
  std::optional<GenerateCall> call = parse_generate(arguments);
  if (!call) return 0;
  if (needs_cluster(call->loading)) {
    const Runtime runtime = start(training_code());
    generate_with({runtime, call->model, call->loading}, *call);
  } else {
    generate_with(train::Generator{call->model, call->loading}, *call);
  }
  return 0;
}

}  // namespace troupe::cli
