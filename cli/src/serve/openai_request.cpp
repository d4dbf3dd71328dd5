#include "openai_request.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <set>

namespace troupe::cli {
namespace {

using RequestJson = nlohmann::json;

constexpr int deepest_request = 32;
constexpr std::size_t default_completion_tokens = 16;  // OpenAI's.

RequestJson parse_body(const std::string& body) {
  const auto limit_depth = [](int depth, RequestJson::parse_event_t /*event*/, RequestJson& /*value*/) {
    if (depth > deepest_request)
      throw ApiError{400, fmt::format("the request is nested more than {} deep", deepest_request)};
    return true;
  };
  try {
    RequestJson parsed = RequestJson::parse(body, limit_depth);
    if (!parsed.is_object()) throw ApiError{400, "the request must be a JSON object"};
    return parsed;
  } catch (const RequestJson::exception& error) {
    throw ApiError{400, fmt::format("the request is not valid JSON: {:.300}", error.what())};
  }
}

/// The members of an object. It remembers which have been read, so that no other is ignored. A null counts as
/// left out.
class RequestParameters {
 public:
  explicit RequestParameters(const RequestJson& object, std::string prefix = "")
      : object_{object}, prefix_{std::move(prefix)} {}

  [[nodiscard]] const RequestJson* find(const std::string& name) {
    read_.insert(name);
    const auto found = object_.find(name);
    return found == object_.end() || found->is_null() ? nullptr : &*found;
  }

  [[noreturn]] void refuse(const std::string& name, std::string_view wanted) const {
    const std::string given = object_.contains(name) ? object_[name].dump() : "missing";
    throw ApiError{400, fmt::format("{}{} is {:.100}; it must be {}", prefix_, name, given, wanted),
                   prefix_ + name};
  }

  [[nodiscard]] std::optional<std::size_t> count(const std::string& name, std::size_t least,
                                                 std::size_t most) {
    const RequestJson* value = find(name);
    if (value == nullptr) return std::nullopt;
    const double number = value->is_number() ? value->get<double>() : -1;
    if (number != std::floor(number) || number < static_cast<double>(least) ||
        number > static_cast<double>(most))
      refuse(name, fmt::format("a whole number from {} to {}", least, most));
    return static_cast<std::size_t>(number);
  }

  [[nodiscard]] double number(const std::string& name, double otherwise, double most) {
    const RequestJson* value = find(name);
    if (value == nullptr) return otherwise;
    if (!value->is_number() || *value < 0 || *value > most)
      refuse(name, fmt::format("a number from 0 to {}", most));
    return value->get<double>();
  }

  [[nodiscard]] bool flag(const std::string& name) {
    const RequestJson* value = find(name);
    if (value != nullptr && !value->is_boolean()) refuse(name, "true or false");
    return value != nullptr && value->get<bool>();
  }

  [[nodiscard]] std::optional<std::string> text(const std::string& name) {
    const RequestJson* value = find(name);
    if (value != nullptr && !value->is_string()) refuse(name, "a string");
    return value == nullptr ? std::nullopt : std::optional{value->get<std::string>()};
  }

  /// For a parameter that Troupe lacks, and that many clients send with the value that does nothing.
  void accept_only(const std::string& name, const RequestJson& neutral) {
    const RequestJson* value = find(name);
    if (value == nullptr || *value == neutral) return;
    throw ApiError{
        400, fmt::format("{}{} is not supported; leave it out, or give {}", prefix_, name, neutral.dump()),
        prefix_ + name, "unsupported_parameter"};
  }

  void refuse_the_rest() const {
    for (const auto& [name, value] : object_.items()) {
      if (read_.contains(name) || value.is_null()) continue;
      const std::string shown = fmt::format("{}{:.100}", prefix_, name);
      throw ApiError{400, shown + " is not supported", shown, "unsupported_parameter"};
    }
  }

 private:
  const RequestJson& object_;
  std::string prefix_;
  std::set<std::string> read_;
};

std::vector<std::string> read_stop(RequestParameters& parameters) {
  const RequestJson* stop = parameters.find("stop");
  if (stop == nullptr) return {};
  const RequestJson list = stop->is_array() ? *stop : RequestJson::array({*stop});
  const auto is_fit = [](const RequestJson& entry) {
    const auto* text = entry.get_ptr<const std::string*>();
    return text != nullptr && !text->empty() && text->size() <= train::most_stop_string_bytes;
  };
  if (list.size() > train::most_stop_strings || !std::ranges::all_of(list, is_fit)) {
    parameters.refuse("stop", fmt::format("a string of 1 to {} bytes, or a list of up to {}",
                                          train::most_stop_string_bytes, train::most_stop_strings));
  }
  return list.get<std::vector<std::string>>();
}

train::GenerationRequest read_sampling(RequestParameters& parameters, std::uint64_t any_seed) {
  train::GenerationRequest settings{.temperature = parameters.number("temperature", 1, 2),
                                    .top_k = parameters.count("top_k", 0, INT32_MAX).value_or(0),
                                    .top_p = parameters.number("top_p", 1, 1),
                                    .seed = any_seed,
                                    .stop = read_stop(parameters),
                                    .ignore_end_tokens = parameters.flag("ignore_eos")};
  if (settings.top_p == 0) settings.top_p = 1e-30;  // OpenAI takes 0, for the likeliest token alone.
  if (const RequestJson* seed = parameters.find("seed")) {
    if (!seed->is_number_integer()) parameters.refuse("seed", "a whole number of 64 bits");
    settings.seed = seed->get<std::uint64_t>();
  }
  parameters.accept_only("frequency_penalty", 0);
  parameters.accept_only("presence_penalty", 0);
  parameters.accept_only("logit_bias", RequestJson::object());
  static_cast<void>(parameters.text("user"));  // It is for the provider's records, and Troupe keeps none.
  return settings;
}

void read_streaming(RequestParameters& parameters, OpenAiRequest& request) {
  request.streams = parameters.flag("stream");
  const RequestJson* options = parameters.find("stream_options");
  if (options == nullptr) return;
  if (!options->is_object() || !request.streams)
    parameters.refuse("stream_options", "an object, and go with stream");
  RequestParameters inner{*options, "stream_options."};
  request.streams_usage = inner.flag("include_usage");
  inner.accept_only("include_obfuscation", false);
  inner.refuse_the_rest();
}

bool is_token_list(const RequestJson& list) {
  return list.is_array() && !list.empty() && std::ranges::all_of(list, [](const RequestJson& token) {
           return token.is_number_unsigned() && token.get<std::uint64_t>() <= INT32_MAX;
         });
}

std::vector<train::GenerationRequest> read_prompts(RequestParameters& parameters,
                                                   const train::InferenceModel& model,
                                                   const train::GenerationRequest& settings,
                                                   std::size_t most) {
  const std::string forms =
      fmt::format("a string or a list of token ids, or a list of 1 to {} of those", most);
  const RequestJson* given = parameters.find("prompt");
  if (given == nullptr) parameters.refuse("prompt", forms);
  const RequestJson list =
      given->is_array() && !is_token_list(*given) ? *given : RequestJson::array({*given});
  if (list.empty() || list.size() > most) parameters.refuse("prompt", forms);
  std::vector<train::GenerationRequest> prompts;
  for (const RequestJson& prompt : list) {
    if (prompt.is_string()) {
      prompts.push_back(model.continue_text(prompt.get_ref<const std::string&>(), settings));
    } else if (is_token_list(prompt)) {
      prompts.emplace_back(settings).prompt = prompt.get<std::vector<std::int32_t>>();
    } else {
      parameters.refuse("prompt", forms);
    }
  }
  return prompts;
}

/// Sets the request's `max_tokens`: to that which was asked for, or else to `otherwise` if there is room.
void fit_to_context(train::GenerationRequest& request, std::size_t context, std::optional<std::size_t> asked,
                    std::size_t otherwise, const char* parameter) {
  const std::size_t prompt = request.prompt.size();
  if (prompt + asked.value_or(1) > context) {
    throw ApiError{
        400,
        fmt::format("the model's context is {} tokens; the prompt has {}, and {} more {} asked for", context,
                    prompt, asked.value_or(1), asked.value_or(1) == 1 ? "is" : "are"),
        parameter, "context_length_exceeded"};
  }
  request.max_tokens = asked.value_or(std::min(otherwise, context - prompt));
}

/// Reads what only one endpoint has. Returns a request for each prompt.
std::vector<train::GenerationRequest> read_completion(RequestParameters& parameters,
                                                      const train::InferenceModel& model,
                                                      train::GenerationRequest settings,
                                                      OpenAiRequest& request) {
  const std::optional<std::size_t> alternatives = parameters.count("logprobs", 0, train::most_alternatives);
  request.log_probabilities = alternatives.has_value();
  settings.alternatives = alternatives.value_or(0);
  const std::optional<std::size_t> max_tokens = parameters.count("max_tokens", 0, INT32_MAX);
  parameters.accept_only("echo", false);
  parameters.accept_only("best_of", request.n);
  static_cast<void>(parameters.find("prompt"));
  parameters.refuse_the_rest();

  std::vector<train::GenerationRequest> prompts =
      read_prompts(parameters, model, settings, most_choices / request.n);
  for (train::GenerationRequest& prompt : prompts)
    fit_to_context(prompt, model.context(), max_tokens, default_completion_tokens, "prompt");
  return prompts;
}

std::vector<train::GenerationRequest> read_chat(RequestParameters& parameters,
                                                const train::InferenceModel& model,
                                                train::GenerationRequest settings, OpenAiRequest& request) {
  request.log_probabilities = parameters.flag("logprobs");
  settings.alternatives = parameters.count("top_logprobs", 0, train::most_alternatives).value_or(0);
  if (settings.alternatives != 0 && !request.log_probabilities)
    parameters.refuse("logprobs", "true, for top_logprobs");
  const std::optional<std::size_t> old_name = parameters.count("max_tokens", 1, INT32_MAX);
  const std::optional<std::size_t> new_name = parameters.count("max_completion_tokens", 1, INT32_MAX);
  if (old_name && new_name && old_name != new_name)
    parameters.refuse("max_tokens", "max_completion_tokens, or left out");
  parameters.accept_only("response_format", {{"type", "text"}});
  parameters.accept_only("tools", RequestJson::array());
  parameters.accept_only("tool_choice", "none");
  parameters.accept_only("store", false);
  const RequestJson* messages = parameters.find("messages");
  parameters.refuse_the_rest();
  if (messages == nullptr || !messages->is_array() || messages->empty())
    parameters.refuse("messages", R"(a list such as [{"role": "user", "content": "Hello"}])");

  train::GenerationRequest prompt = model.answer_messages(messages->dump(), std::move(settings));
  fit_to_context(prompt, model.context(), new_name ? new_name : old_name, model.context(), "messages");
  return {std::move(prompt)};
}

}  // namespace

std::vector<std::string> ServedModel::names() const {
  std::vector<std::string> all = model.adapters();
  all.insert(all.begin(), name);
  return all;
}

void ServedModel::require_name(const std::string& asked) const {
  if (asked == model.name() || asked == alias || std::ranges::count(names(), asked) != 0) return;
  throw ApiError{
      404, fmt::format("there is no model \"{:.100}\"; this server has {}", asked, fmt::join(names(), ", ")),
      "model", "model_not_found"};
}

OpenAiRequest parse_openai_request(Endpoint endpoint, const std::string& body, const ServedModel& served,
                                   std::uint64_t any_seed) {
  const RequestJson object = parse_body(body);
  RequestParameters parameters{object};
  OpenAiRequest request{.endpoint = endpoint,
                        .model = parameters.text("model").value_or(served.name),
                        .n = parameters.count("n", 1, most_choices).value_or(1)};
  served.require_name(request.model);
  read_streaming(parameters, request);
  train::GenerationRequest settings = read_sampling(parameters, any_seed);
  if (std::ranges::count(served.model.adapters(), request.model) != 0) settings.adapter = request.model;
  try {
    const auto read = endpoint == Endpoint::Chat ? read_chat : read_completion;
    for (const train::GenerationRequest& prompt : read(parameters, served.model, settings, request)) {
      served.model.check(prompt);
      for (std::size_t choice = 0; choice < request.n; ++choice)
        request.choices.emplace_back(prompt).seed += choice;
    }
  } catch (const Error& error) {
    throw ApiError{400, error.what(), endpoint == Endpoint::Chat ? "messages" : "prompt"};
  }
  return request;
}

}  // namespace troupe::cli
