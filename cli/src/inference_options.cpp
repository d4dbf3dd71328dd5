#include "inference_options.hpp"

#include "download_bar.hpp"
#include "training_commands.hpp"

#include <cstdio>

namespace troupe::cli {
namespace {

std::optional<std::size_t> optional_count(std::string_view option, const std::optional<std::string>& text) {
  return text ? std::optional{parse_count(option, *text)} : std::nullopt;
}

}  // namespace

void EngineFlags::add_to(Options& parser, bool one_user) {
  parser.required("MODEL", model_, model_help)
      .optional("--device", device_, "cpu or cuda (cpu)")
      .optional("--precision", precision_, "fp32 or bf16 (fp32)")
      .optional("--chat-format", chat_format_, "Such as chatml or plain (that of the model's chat template)")
      .optional("--system", system_prompt_, "The system prompt of a conversation that has none");
  if (one_user) return;
  parser.optional("--max-requests", most_requests_, "How many an engine runs at once (32; on a GPU 256)")
      .optional("--pass-tokens", pass_tokens_, "The most tokens in one pass (256; on a GPU 2048)")
      .optional("--cache-tokens", cache_tokens_, "The size of an engine's key-value cache (by free memory)");
}

train::InferenceOptions EngineFlags::engine() const {
  return {.device = parse_choice<train::DeviceChoice>("--device", device_, {"cpu", "cuda"}),
          .precision = parse_precision(precision_),
          .most_requests = optional_count("--max-requests", most_requests_),
          .pass_tokens = optional_count("--pass-tokens", pass_tokens_),
          .cache_tokens = optional_count("--cache-tokens", cache_tokens_)};
}

train::InferenceModel EngineFlags::find_model(std::map<std::string, std::string> adapters) const {
  train::InferenceModelOptions options{
      .adapters = std::move(adapters), .system_prompt = system_prompt_, .hub = hub_options_for_command()};
  if (chat_format_) options.chat_format = train::chat_format_named(*chat_format_);
  return train::InferenceModel{model_, options};
}

void SamplingFlags::add_to(Options& parser, const std::string& default_max_tokens) {
  parser.optional("--max-tokens", max_tokens_, "The most tokens to add (" + default_max_tokens + ")")
      .optional("--temperature", temperature_, "0 always takes the likeliest token (1)")
      .optional("--top-k", top_k_, "Draw among this many of the likeliest tokens; 0 for all (0)")
      .optional("--top-p", top_p_, "Draw among the likeliest tokens that hold this probability (1)")
      .optional("--seed", seed_, "The same seed gives the same tokens (1)")
      .repeated("--stop", stop_, "End a text before this string; repeat it for several");
}

train::GenerationRequest SamplingFlags::settings(train::GenerationRequest defaults) const {
  if (max_tokens_) defaults.max_tokens = parse_count("--max-tokens", *max_tokens_);
  if (temperature_) defaults.temperature = parse_number("--temperature", *temperature_);
  if (top_k_) defaults.top_k = parse_count("--top-k", *top_k_);
  if (top_p_) defaults.top_p = parse_number("--top-p", *top_p_);
  if (seed_) defaults.seed = parse_count("--seed", *seed_);
  defaults.stop = stop_;
  return defaults;
}

void print_now(std::string_view text) {
  fmt::print("{}", text);
  std::fflush(stdout);
}

}  // namespace troupe::cli
