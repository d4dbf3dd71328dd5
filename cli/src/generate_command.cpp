#include <troupe/actors/runtime.hpp>
#include <troupe/gpu/discovery.hpp>
#include <troupe/train/generate.hpp>
#include <troupe/train/tensor_split.hpp>

#include "generate_file.hpp"
#include "inference_options.hpp"
#include "read_flags.hpp"
#include "training_commands.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstdlib>

namespace troupe::cli {
namespace {

struct GenerateCall {
  EngineFlags engine;
  SamplingFlags sampling;
  ReadFlags reading;
  std::vector<std::string> prompts;
  std::vector<std::string> tokens;
  bool chat = false;
  bool ignore_end = false;
  bool json = false;
  bool timing = false;
  std::optional<std::string> tensor_split;
  std::optional<std::string> split_mode;
  std::optional<std::string> input;
  std::optional<std::string> output;
  std::optional<std::string> column;
  std::optional<std::string> replicas;
  bool resume = false;
  bool verbatim = false;

  [[nodiscard]] bool parse(Arguments arguments) {
    Options parser{"generate", "Continues prompts, from the command line or from a file."};
    engine.add_to(parser);
    parser.repeated("--prompt", prompts, "The text to continue; repeat it for a batch")
        .repeated("--tokens", tokens, "Token ids in place of text, such as 5,17,2")
        .flag("--chat", chat, "Answer each prompt as a user's message, in the model's chat format");
    sampling.add_to(parser, "100");
    parser.flag("--ignore-end", ignore_end, "Go on past the model's end token")
        .flag("--json", json, "Print tokens, text and weight_bytes as JSON")
        .flag("--timing", timing, "Print the time to the first token, and the speed after it")
        .optional("--tensor-split", tensor_split,
                  "Each device's share of the model, such as 3,1 (by free memory)")
        .optional("--split-mode", split_mode, "layer or row (layer)")
        .optional("--input", input, "A data file whose rows have a column prompt or messages")
        .optional("--output", output, "Where those rows go, with their completions")
        .optional("--column", column, "The name of the new column (completion)")
        .optional("--replicas", replicas, "How many engines share the rows (1)")
        .flag("--resume", resume, "Go on from where an earlier run to that output stopped")
        .flag("--verbatim", verbatim, "In a CSV output, put no ' before text that looks like a formula");
    reading.add_to(parser);
    return parser.parse(arguments);
  }

  void check() const {
    const auto refuse_if = [](bool wrong, const char* message) {
      if (wrong) throw InvalidArgument{message};
    };
    refuse_if(input.has_value() != output.has_value(), "--input and --output go together");
    refuse_if(chat && !tokens.empty(), "--chat takes text, so it cannot go with --tokens");
    if (input) {
      refuse_if(!prompts.empty() || !tokens.empty(), "--input cannot go with --prompt or --tokens");
      refuse_if(json || timing || tensor_split || split_mode,
                "--input cannot go with --json, --timing, --tensor-split or --split-mode");
      return;
    }
    refuse_if(prompts.empty() == tokens.empty(), "give either --prompt or --tokens, or --input and --output");
    refuse_if(resume || column || replicas || verbatim,
              "--resume, --column, --replicas and --verbatim need --input and --output");
    refuse_if(reading != ReadFlags{}, "the options for reading a file need --input and --output");
    refuse_if(engine.sets_chat_format() && !chat, "--chat-format and --system need --chat");
  }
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

train::GeneratorOptions generator_options_of(const GenerateCall& call) {
  const train::InferenceOptions engine = call.engine.engine();
  const std::size_t prompts = call.prompts.size() + call.tokens.size();
  const std::size_t usual = engine.device == train::DeviceChoice::Cuda ? 256 : 32;
  train::GeneratorOptions generator_options{
      .device = engine.device,
      .precision = engine.precision,
      .split_mode = parse_choice<train::SplitMode>("--split-mode", call.split_mode, {"layer", "row"}),
      .most_prompts = engine.most_requests.value_or(std::min(prompts, usual)),
      .pass_tokens = engine.pass_tokens,
      .cache_tokens = engine.cache_tokens};
  if (generator_options.most_prompts == 0 || generator_options.most_prompts > train::most_running_requests) {
    throw InvalidArgument{fmt::format("--max-requests is {}; it must be from 1 to {}",
                                      generator_options.most_prompts, train::most_running_requests)};
  }
  if (call.tensor_split)
    generator_options.tensor_split = train::parse_tensor_split(*call.tensor_split, "--tensor-split");
  return generator_options;
}

/// One device of this machine needs no actors.
bool needs_cluster(const train::GeneratorOptions& generator_options) {
  const char* address = std::getenv("TROUPE_ADDRESS");
  return (address != nullptr && *address != '\0') || !generator_options.tensor_split.empty() ||
         (generator_options.device == train::DeviceChoice::Cuda && gpu::discover().gpus.size() > 1);
}

/// `requests` has one for each prompt, and gets their tokens.
void encode_prompts(const GenerateCall& call, const train::InferenceModel& model,
                    std::vector<train::GenerationRequest>& requests) {
  std::optional<std::string> hint;
  for (std::size_t index = 0; index < call.prompts.size(); ++index) {
    const std::string& prompt = call.prompts[index];
    const std::optional<train::Tokenizer>& tokenizer = model.tokenizer();
    if (!tokenizer) {
      throw InvalidArgument{model.name() +
                            " has no tokenizer.json, so it cannot take --prompt; give ids with --tokens"};
    }
    if (const auto warning = tokenizer->drop_warning(prompt)) fmt::print(stderr, "--prompt: {}\n", *warning);
    if (!call.chat && !hint) hint = model.hint_for_bare_prompt(prompt);
    requests[index] =
        call.chat ? model.answer_user(prompt, requests[index]) : model.continue_text(prompt, requests[index]);
  }
  if (hint) fmt::print(stderr, "{}\n", *hint);
}

/// Times decoding alone: from when every prompt has its first token, to the end. On a GPU the first passes of
/// each shape make plans and graphs, so it also gives a median, which shows the steady speed.
class DecodingTimer {
 public:
  explicit DecodingTimer(std::size_t prompts) : latest_(prompts), awaiting_first_token_{prompts} {}

  void note(std::size_t prompt, const train::Completion& added) {
    last_ = Clock::now();
    const std::optional<Clock::time_point> previous = std::exchange(latest_[prompt], last_);
    if (!previous) {
      --awaiting_first_token_;
      all_begun_ = last_;
    } else if (awaiting_first_token_ == 0) {
      gaps_.insert(gaps_.end(), added.tokens.size(), last_ - *previous);
    }
  }

  /// scripts/gpu-check reads this.
  [[nodiscard]] std::string summary() const {
    const std::chrono::duration<double> first = all_begun_ - start_;
    const std::chrono::duration<double> rest = last_ - all_begun_;
    const std::size_t tokens = gaps_.size();
    std::string text = fmt::format(
        "Every prompt had its first token after {:.3f} s. Then {} tokens took {:.3f} s: {:.1f} tokens/s",
        first.count(), tokens, rest.count(), tokens == 0 ? 0 : static_cast<double>(tokens) / rest.count());
    if (tokens != 0)
      text += fmt::format("\nThe median time between a prompt's tokens was {:.3f} ms", median_gap().count());
    return text;
  }

 private:
  using Clock = std::chrono::steady_clock;

  [[nodiscard]] std::chrono::duration<double, std::milli> median_gap() const {
    std::vector<Clock::duration> sorted = gaps_;
    std::ranges::sort(sorted);
    return sorted[sorted.size() / 2];
  }

  std::vector<std::optional<Clock::time_point>> latest_;  // When each prompt last got a token.
  std::size_t awaiting_first_token_;
  std::vector<Clock::duration> gaps_;  // One for each token that is timed.
  Clock::time_point start_ = Clock::now();
  Clock::time_point all_begun_ = start_;
  Clock::time_point last_ = start_;
};

void print_json(const train::Generator& generator, const std::vector<train::Completion>& completions) {
  nlohmann::json results = nlohmann::json::array();
  for (const train::Completion& completion : completions) {
    results.push_back(
        {{"tokens", completion.token_ids()}, {"weight_bytes", generator.weight_bytes_by_entry()}});
    if (generator.tokenizer()) results.back()["text"] = completion.text;
  }
  fmt::print("{}\n", (completions.size() == 1 ? results.front() : results).dump());
}

/// Text is printed after its prompt, the first as it comes. An answer in a chat is printed alone.
void generate_with(train::Generator generator, const GenerateCall& call,
                   const std::vector<train::GenerationRequest>& requests) {
  const bool prints_text = !call.json && !call.prompts.empty();
  const auto echo = [&](std::size_t prompt) { return call.chat ? "" : call.prompts[prompt]; };
  std::string unprinted = prints_text ? echo(0) : "";  // Held back until the prompts have been accepted.
  DecodingTimer timer{requests.size()};
  const std::vector<train::Completion> completions =
      generator.complete(requests, [&](std::size_t prompt, const train::Completion& added) {
        timer.note(prompt, added);
        if (prints_text && prompt == 0) print_now(std::exchange(unprinted, "") + added.text);
      });
  if (call.json) {
    print_json(generator, completions);
  } else if (prints_text) {
    print_now("\n");
    for (std::size_t prompt = 1; prompt < completions.size(); ++prompt)
      print_now("\n" + echo(prompt) + completions[prompt].text + "\n");
  } else {
    for (const train::Completion& completion : completions)
      fmt::print("{}\n", fmt::join(completion.token_ids(), ","));
  }
  if (call.timing) fmt::print(stderr, "{}\n", timer.summary());
}

}  // namespace

int run_generate(Arguments arguments) {
  GenerateCall call;
  if (!call.parse(arguments)) return 0;
  call.check();
  const train::GenerationRequest settings =
      call.sampling.settings({.ignore_end_tokens = call.ignore_end, .past_context = !call.input});
  if (call.input && call.output) {
    train::FileCompletionOptions options{.completion = {settings, call.chat},
                                         .resume = call.resume,
                                         .verbatim = call.verbatim,
                                         .read = call.reading.read_options()};
    if (call.column) options.completion.column = *call.column;
    options.completion.pool = {call.engine.engine(), parse_count("--replicas", call.replicas.value_or("1"))};
    return generate_file(call.engine.find_model(), *call.input, *call.output, options);
  }

  std::vector<train::GenerationRequest> requests(call.prompts.size() + call.tokens.size(), settings);
  for (std::size_t index = 0; index < requests.size(); ++index) {
    requests[index].seed += index;
    if (!call.tokens.empty()) requests[index].prompt = parse_tokens(call.tokens[index]);
  }
  const train::GeneratorOptions generator_options = generator_options_of(call);
  const train::InferenceModel model = call.engine.find_model();
  encode_prompts(call, model, requests);
  if (needs_cluster(generator_options)) {
    const Runtime runtime = start(training_code());
    generate_with({runtime, model, generator_options}, call, requests);
  } else {
    generate_with(train::Generator{model, generator_options}, call, requests);
  }
  return 0;
}

}  // namespace troupe::cli
