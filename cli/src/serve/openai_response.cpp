#include "openai_response.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <ctime>

namespace troupe::cli {
namespace {

using ResponseJson = nlohmann::ordered_json;

/// A message may quote bytes of a request that are not UTF-8.
std::string text_of(const ResponseJson& value) {
  return value.dump(-1, ' ', false, ResponseJson::error_handler_t::replace);
}

std::string event_of(const std::string& data) { return "data: " + data + "\n\n"; }

ResponseJson text_or_null(const std::string& text) {
  return text.empty() ? ResponseJson{} : ResponseJson(text);
}

ResponseJson describe_model(const std::string& name, std::int64_t created) {
  return {{"id", name}, {"object", "model"}, {"created", created}, {"owned_by", "troupe"}};
}

const char* error_type(int status) {
  if (status == 429) return "rate_limit_error";
  return status >= 500 ? "server_error" : "invalid_request_error";
}

ResponseJson finish_reason(const train::Completion& part) {
  if (!part.finish) return nullptr;
  return part.finish == train::FinishReason::Length ? "length" : "stop";
}

std::size_t count_characters(const std::string& utf8) {
  return static_cast<std::size_t>(
      std::ranges::count_if(utf8, [](unsigned char byte) { return (byte & 0xC0U) != 0x80U; }));
}

}  // namespace

std::string error_body(const ApiError& error) {
  return text_of({{"error",
                   {{"message", error.what()},
                    {"type", error_type(error.status)},
                    {"param", text_or_null(error.parameter)},
                    {"code", text_or_null(error.code)}}}});
}

std::string model_body(const std::string& name, std::int64_t created) {
  return text_of(describe_model(name, created));
}

std::string model_list_body(const std::vector<std::string>& names, std::int64_t created) {
  ResponseJson models = ResponseJson::array();
  for (const std::string& name : names) models.push_back(describe_model(name, created));
  return text_of({{"object", "list"}, {"data", std::move(models)}});
}

OpenAiResponse::OpenAiResponse(const OpenAiRequest& request, const train::Tokenizer& tokenizer,
                               std::uint64_t number)
    : request_{request},
      tokenizer_{tokenizer},
      id_{fmt::format("{}-{:016x}", request.endpoint == Endpoint::Chat ? "chatcmpl" : "cmpl", number)},
      created_{std::time(nullptr)},
      completions_(request.choices.size()),
      offsets_(request.choices.size()) {}

void OpenAiResponse::add(const train::RequestProgress& progress) {
  completions_.at(progress.request).append(progress.added);
}

std::string OpenAiResponse::add_as_events(const train::RequestProgress& progress) {
  const std::size_t index = progress.request;
  Json part = choice(index, progress.added, offsets_.at(index));
  const bool is_first = completions_[index].tokens.empty();
  if (request_.endpoint == Endpoint::Chat && !is_first) part["delta"].erase("role");
  add(progress);
  const bool has_news =
      is_first || !progress.added.text.empty() || progress.added.finish || request_.log_probabilities;
  return has_news ? event_of(text_of(envelope(Json::array({std::move(part)})))) : "";
}

std::string OpenAiResponse::whole_body() const {
  Json choices = Json::array();
  for (const train::Completion& completion : completions_) {
    std::size_t offset = 0;
    choices.push_back(choice(choices.size(), completion, offset));
  }
  Json body = envelope(std::move(choices));
  body["usage"] = usage();
  return text_of(body);
}

std::string OpenAiResponse::last_events() const {
  if (!request_.streams_usage) return event_of("[DONE]");
  Json body = envelope(Json::array());
  body["usage"] = usage();
  return event_of(text_of(body)) + event_of("[DONE]");
}

std::string OpenAiResponse::error_event(const ApiError& error) { return event_of(error_body(error)); }

OpenAiResponse::Json OpenAiResponse::envelope(Json choices) const {
  const char* of_chat = request_.streams ? "chat.completion.chunk" : "chat.completion";
  return {{"id", id_},
          {"object", request_.endpoint == Endpoint::Chat ? of_chat : "text_completion"},
          {"created", created_},
          {"model", request_.model},
          {"choices", std::move(choices)}};
}

OpenAiResponse::Json OpenAiResponse::usage() const {
  std::size_t prompt = 0;
  std::size_t cached = 0;
  std::size_t generated = 0;
  for (std::size_t index = 0; index < completions_.size(); ++index) {
    generated += completions_[index].tokens.size();
    if (index % request_.n != 0) continue;
    prompt += request_.choices[index].prompt.size();
    cached += completions_[index].cached_tokens;
  }
  return {{"prompt_tokens", prompt},
          {"completion_tokens", generated},
          {"total_tokens", prompt + generated},
          {"prompt_tokens_details", {{"cached_tokens", cached}}}};
}

OpenAiResponse::Json OpenAiResponse::choice(std::size_t index, const train::Completion& part,
                                            std::size_t& offset) const {
  const bool is_chat = request_.endpoint == Endpoint::Chat;
  Json result{{"index", index}};
  if (is_chat) {
    result[request_.streams ? "delta" : "message"] = {{"role", "assistant"}, {"content", part.text}};
  } else {
    result["text"] = part.text;
  }
  result["logprobs"] = nullptr;
  if (request_.log_probabilities) {
    const auto shown = std::span{part.tokens}.first(part.tokens.size() -
                                                    (part.finish == train::FinishReason::EndToken ? 1 : 0));
    result["logprobs"] = is_chat ? chat_log_probabilities(shown) : text_log_probabilities(shown, offset);
  }
  result["finish_reason"] = finish_reason(part);
  return result;
}

std::string OpenAiResponse::spelling(std::int32_t token) const {
  return tokenizer_.decode_continuation({&token, 1});
}

OpenAiResponse::Json OpenAiResponse::chat_log_probabilities(
    std::span<const train::GeneratedToken> tokens) const {
  const auto describe = [this](std::int32_t token, float log_probability) {
    const std::string text = spelling(token);
    const bool is_whole = text.find("\uFFFD") == std::string::npos;
    return Json{{"token", text},
                {"logprob", log_probability},
                {"bytes", is_whole ? Json(std::vector<unsigned char>{text.begin(), text.end()}) : Json{}}};
  };
  Json content = Json::array();
  for (const train::GeneratedToken& generated : tokens) {
    Json& entry = content.emplace_back(describe(generated.token, generated.log_probability));
    entry["top_logprobs"] = Json::array();
    for (const train::ScoredToken& other : generated.alternatives)
      entry["top_logprobs"].push_back(describe(other.token, other.log_probability));
  }
  return {{"content", std::move(content)}};
}

OpenAiResponse::Json OpenAiResponse::text_log_probabilities(std::span<const train::GeneratedToken> tokens,
                                                            std::size_t& offset) const {
  Json result;
  for (const char* list : {"tokens", "token_logprobs", "top_logprobs", "text_offset"})
    result[list] = Json::array();
  for (const train::GeneratedToken& generated : tokens) {
    const std::string text = spelling(generated.token);
    Json likeliest = Json::object();
    for (const train::ScoredToken& other : generated.alternatives)
      likeliest.emplace(spelling(other.token), other.log_probability);
    likeliest.emplace(text, generated.log_probability);
    result["tokens"].push_back(text);
    result["token_logprobs"].push_back(generated.log_probability);
    result["top_logprobs"].push_back(std::move(likeliest));
    result["text_offset"].push_back(offset);
    offset += count_characters(text);
  }
  return result;
}

}  // namespace troupe::cli
