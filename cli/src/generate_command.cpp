#include <troupe/runtime/error.hpp>
#include <troupe/train/generate.hpp>

#include "options.hpp"
#include "training_commands.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstdio>

namespace troupe::cli {
namespace {

struct GenerateCall {
  std::string model;
  std::optional<std::string> prompt;
  std::vector<std::int32_t> tokens;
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

/// The enumerator at the position of the name that was given, or the first if none was.
template <class Enum>
Enum parse_choice(std::string_view option, const std::optional<std::string>& given,
                  std::initializer_list<std::string_view> names) {
  const auto* found = given ? std::ranges::find(names, *given) : names.begin();
  if (found == names.end()) {
    throw InvalidArgument{
        fmt::format("{} has \"{}\"; it must be {}", option, *given, fmt::join(names, " or "))};
  }
  return static_cast<Enum>(found - names.begin());
}

std::optional<GenerateCall> parse_generate(Arguments arguments) {
  GenerateCall call;
  std::optional<std::string> tokens;
  std::optional<std::string> max_tokens;
  std::optional<std::string> temperature;
  std::optional<std::string> seed;
  std::optional<std::string> device;
  std::optional<std::string> precision;
  std::optional<std::string> tensor_split;
  std::optional<std::string> split_mode;
  Options parser{"generate", "Continues a prompt."};
  parser.required("MODEL", call.model, "A Hugging Face model folder")
      .optional("--prompt", call.prompt, "The text to continue")
      .optional("--tokens", tokens, "Token ids in place of text, such as 5,17,2")
      .optional("--max-tokens", max_tokens, "The most tokens to add (100)")
      .optional("--temperature", temperature, "0 always takes the likeliest token (1)")
      .optional("--seed", seed, "The same seed gives the same tokens (1)")
      .optional("--device", device, "cpu or cuda (cpu)")
      .optional("--precision", precision, "fp32 or bf16 (fp32)")
      .flag("--json", call.json, "Print tokens, text and weight_bytes as JSON")
      .optional("--tensor-split", tensor_split, "Not supported yet")
      .optional("--split-mode", split_mode, "Not supported yet");
  if (!parser.parse(arguments)) return std::nullopt;
  if (tensor_split || split_mode) {
    throw InvalidArgument{fmt::format("{} is not supported yet: a model runs on one device",
                                      tensor_split ? "--tensor-split" : "--split-mode")};
  }
  if (call.prompt.has_value() == tokens.has_value())
    throw InvalidArgument{"give either --prompt or --tokens"};
  if (tokens) call.tokens = parse_tokens(*tokens);
  if (max_tokens) call.sampling.max_tokens = parse_count("--max-tokens", *max_tokens);
  if (temperature) call.sampling.temperature = parse_number("--temperature", *temperature);
  if (seed) call.sampling.seed = parse_count("--seed", *seed);
  call.loading = {parse_choice<train::DeviceChoice>("--device", device, {"cpu", "cuda"}),
                  parse_choice<train::Precision>("--precision", precision, {"fp32", "bf16"})};
  return call;
}

void print_now(std::string_view text) {
  fmt::print("{}", text);
  std::fflush(stdout);
}

/// Prints the prompt, then its continuation as it comes.
void stream_text(train::Generator& generator, GenerateCall& call) {
  std::string unprinted = *call.prompt;  // Held back until the prompt has been accepted.
  std::vector<std::int32_t> pending;
  call.sampling.on_token = [&](std::int32_t token) {
    if (!generator.is_end_token(token)) pending.push_back(token);
    const std::string text = generator.tokenizer()->decode(pending);
    // A token may end within a character, which the next ones then complete.
    if (text.ends_with("\uFFFD") && pending.size() < 64) return;
    print_now(std::exchange(unprinted, "") + text);
    pending.clear();
  };
  generator.generate(call.tokens, call.sampling);
  print_now(unprinted + generator.tokenizer()->decode(pending) + "\n");
}

void print_json(const train::Generator& generator, std::span<const std::int32_t> tokens) {
  nlohmann::json result{{"tokens", std::vector(tokens.begin(), tokens.end())},
                        {"weight_bytes", nlohmann::json::array({generator.weight_bytes()})}};
  if (!tokens.empty() && generator.is_end_token(tokens.back())) tokens = tokens.first(tokens.size() - 1);
  if (generator.tokenizer()) result["text"] = generator.tokenizer()->decode(tokens);
  fmt::print("{}\n", result.dump());
}

}  // namespace

int run_generate(Arguments arguments) {
  std::optional<GenerateCall> call = parse_generate(arguments);
  if (!call) return 0;
  train::Generator generator{call->model, call->loading};
  if (call->prompt) {
    if (!generator.tokenizer()) {
      throw InvalidArgument{call->model +
                            " has no tokenizer.json, so it cannot take --prompt; give ids with --tokens"};
    }
    call->tokens = generator.tokenizer()->encode(*call->prompt);
  }
  if (call->json) {
    print_json(generator, generator.generate(call->tokens, call->sampling));
  } else if (call->prompt) {
    stream_text(generator, *call);
  } else {
    fmt::print("{}\n", fmt::join(generator.generate(call->tokens, call->sampling), ","));
  }
  return 0;
}

}  // namespace troupe::cli
