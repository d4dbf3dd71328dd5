#include "model_api.hpp"

#include "openai_response.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <strings.h>

#include <algorithm>
#include <ctime>
#include <random>

namespace troupe::cli {
namespace {

constexpr int client_left_status = 499;

HttpResponse json_response(std::string body, int status = 200) {
  return {.status = status, .type = "application/json", .body = std::move(body)};
}

HttpResponse error_response(const ApiError& error) {
  HttpResponse response = json_response(error_body(error), error.status);
  if (error.status == 429 || error.status == 503) response.headers["Retry-After"] = "1";
  if (error.status == 401) response.headers["WWW-Authenticate"] = "Bearer";
  return response;
}

/// The exception that is being handled.
ApiError current_api_error() {
  try {
    throw;
  } catch (const ApiError& error) {
    return error;
  } catch (const std::exception& error) {
    return {500, error.what()};
  }
}

std::uint64_t random_number() {
  std::random_device entropy;
  return std::uniform_int_distribution<std::uint64_t>{}(entropy);
}

std::string read_request_body(const HttpRequest& request) try {
  return request.read_body(most_request_bytes);
} catch (const Error& error) {
  throw ApiError{error.code() == ErrorCode::LimitExceeded ? 413 : 400, error.what()};
}

}  // namespace

bool is_loopback_host(const std::string& host) {
  in_addr address{};
  const bool is_address = inet_pton(AF_INET, host.c_str(), &address) == 1;
  return strcasecmp(host.c_str(), "localhost") == 0 || (is_address && ntohl(address.s_addr) >> 24U == 127);
}

/// One request for completions, from its acceptance to its last byte. Destroying it frees its pages.
class ModelApi::CompletionCall {
 public:
  CompletionCall(ModelApi& api, const HttpRequest& http, OpenAiRequest request)
      : api_{api},
        http_{http},
        request_{std::move(request)},
        response_{request_, api.served_.model.tokenizer().value(), random_number()},
        stream_{api.pool_.open_stream()} {
    ++api_.open_requests_;
  }
  CompletionCall(const CompletionCall&) = delete;
  CompletionCall& operator=(const CompletionCall&) = delete;
  ~CompletionCall() { --api_.open_requests_; }

  /// Waits for the first token, so that a request that cannot run still gets a status of its own.
  void begin() {
    const auto began = std::chrono::steady_clock::now();
    const std::size_t capacity = api_.pool_.status().capacity;
    if (request_.choices.size() > capacity) {
      throw ApiError{400,
                     fmt::format("the request is for {} choices, and this server takes {} at once",
                                 request_.choices.size(), capacity),
                     "n"};
    }
    try {
      if (api_.open_requests_ > most_open_requests)
        throw LimitExceeded{fmt::format("the queue is full: {} requests are open", most_open_requests)};
      stream_.submit(request_.choices);
    } catch (const LimitExceeded& error) {
      throw ApiError{429, error.what(), "", "rate_limit_exceeded"};
    }
    await_progress();
    api_.metrics_.note_first_token(std::chrono::steady_clock::now() - began);
  }

  [[nodiscard]] bool streams() const { return request_.streams; }

  [[nodiscard]] std::string whole_body() {
    for (; !unsent_.empty(); await_progress()) {
      for (const train::RequestProgress& progress : unsent_) response_.add(progress);
    }
    return response_.whole_body();
  }

  /// Returns the status that the metrics count.
  int send_events(const ChunkWriter& writer) {
    try {
      for (; !unsent_.empty(); await_progress()) {
        std::string events;
        for (const train::RequestProgress& progress : unsent_) events += response_.add_as_events(progress);
        if (!writer.send(events)) return client_left_status;
      }
      return writer.send(response_.last_events()) ? 200 : client_left_status;
    } catch (...) {
      const ApiError error = current_api_error();
      static_cast<void>(writer.send(OpenAiResponse::error_event(error)));
      return error.status;
    }
  }

 private:
  /// Replaces `unsent_`, which is then empty only if every choice has finished.
  void await_progress() {
    for (unsent_.clear(); unsent_.empty() && stream_.unfinished() != 0;) {
      if (http_.client_has_left()) throw ApiError{client_left_status, "the client has closed its connection"};
      if (api_.aborting_) throw ApiError{503, "the server is stopping"};
      unsent_ = stream_.next(std::chrono::milliseconds{100});
    }
    for (const auto& [choice, added] : unsent_) {
      if (added.finish == train::FinishReason::Failed)
        throw ApiError{added.request_at_fault ? 400 : 500, added.error};
    }
  }

  ModelApi& api_;
  HttpRequest http_;
  OpenAiRequest request_;
  OpenAiResponse response_;
  train::RequestStream stream_;
  std::vector<train::RequestProgress> unsent_;
};

ModelApi::ModelApi(ServedModel served, const train::EnginePool& pool, const std::string& key)
    : served_{std::move(served)},
      pool_{pool},
      key_digest_{key.empty() ? "" : sha256_hex(key)},
      created_{std::time(nullptr)} {}

HttpResponse ModelApi::answer(const HttpRequest& request) try { return route(request); } catch (...) {
  return error_response(current_api_error());
}

HttpResponse ModelApi::route(const HttpRequest& request) {
  const std::string path = fmt::format("/{}", fmt::join(request.path(), "/"));
  const auto require_method = [&](std::string_view method) {
    if (request.method() != method) throw ApiError{405, fmt::format("{:.100} takes {}", path, method)};
  };
  if (path == "/health") {
    require_method("GET");
    return health();
  }
  require_access(request);
  if (path == "/v1/completions" || path == "/v1/chat/completions") {
    require_method("POST");
    return complete(path == "/v1/completions" ? Endpoint::Completions : Endpoint::Chat, request);
  }
  constexpr std::string_view one_model = "/v1/models/";
  if (path != "/metrics" && path != "/v1/models" && !path.starts_with(one_model)) {
    throw ApiError{404, fmt::format("there is no route {:.100}; there are /v1/models, /v1/completions, "
                                    "/v1/chat/completions, /health and /metrics",
                                    path)};
  }
  require_method("GET");
  if (path == "/metrics") return {.type = "text/plain; version=0.0.4", .body = metrics_.text(pool_.status())};
  if (path == "/v1/models") return json_response(model_list_body(served_.names(), created_));
  served_.require_name(path.substr(one_model.size()));
  return json_response(model_body(path.substr(one_model.size()), created_));
}

void ModelApi::require_access(const HttpRequest& request) const {
  if (key_digest_.empty()) {
    // A web page could otherwise use the server through its visitor's browser.
    const std::string_view host = request.header("Host");
    if (request.header("Origin").empty() &&
        (host.empty() || is_loopback_host(std::string{host.substr(0, host.rfind(':'))})))
      return;
    throw ApiError{
        403,
        "without --api-key, the server answers no web page, and only requests to localhost or 127.0.0.1"};
  }
  constexpr std::string_view scheme = "Bearer ";
  const std::string_view given = request.header("Authorization");
  if (given.size() > scheme.size() &&
      strcasecmp(std::string{given.substr(0, scheme.size())}.c_str(), "Bearer ") == 0 &&
      troupe::detail::constant_time_equal(sha256_hex(given.substr(scheme.size())), key_digest_)) {
    return;
  }
  throw ApiError{401, "the API key is missing or wrong; send it as \"Authorization: Bearer KEY\"", "",
                 "invalid_api_key"};
}

HttpResponse ModelApi::health() const {
  const std::vector<train::ReplicaStatus> replicas = pool_.status().replicas;
  const auto ready = std::ranges::count(replicas, true, &train::ReplicaStatus::ready);
  std::string_view status = ready == 0 ? "loading" : "ok";
  if (stopping_) status = "stopping";
  return json_response(
      fmt::format(R"({{"status":"{}","replicas":{},"ready":{}}})", status, replicas.size(), ready),
      status == "ok" ? 200 : 503);
}

HttpResponse ModelApi::complete(Endpoint endpoint, const HttpRequest& request) try {
  if (stopping_) throw ApiError{503, "the server is stopping"};
  const auto call = std::make_shared<CompletionCall>(
      *this, request, parse_openai_request(endpoint, read_request_body(request), served_, random_number()));
  call->begin();
  if (call->streams()) {
    return {.type = "text/event-stream", .chunks = [this, call](const ChunkWriter& writer) {
              metrics_.count_response(call->send_events(writer));
            }};
  }
  HttpResponse response = json_response(call->whole_body());
  metrics_.count_response(response.status);
  return response;
} catch (...) {
  metrics_.count_response(current_api_error().status);
  throw;
}

}  // namespace troupe::cli
