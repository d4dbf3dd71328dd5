// benchmarks/serve_trial.py tries the real `openai` client, with a real model and under load.

#include "cli/cluster/site.hpp"
#include "train/inference/tiny_chat_model.hpp"

#include <fmt/core.h>
#include <catch2/catch.hpp>

#include <csignal>

namespace troupe::cli {
namespace {

using Catch::Contains;

constexpr const char* completions_route = "POST /v1/completions";
constexpr const char* chat_route = "POST /v1/chat/completions";

struct ServingSite : Site {
  void serve(Words flags) {
    flags.insert(flags.begin(), {"serve", model, "--port", "0", "--cache-tokens", "100000"});
    server = std::make_unique<Background>(*this, flags);
    find_port([this] { return server->output(); });
  }

  void find_port(const std::function<std::string()>& output) {
    std::string printed;
    REQUIRE(eventually([&] { return (printed = output()).find("/v1\n") != std::string::npos; }));
    printed.resize(printed.find("/v1\n"));
    http_port = printed.substr(printed.rfind(':') + 1);
  }

  [[nodiscard]] Descriptor begin(const std::string& line, const std::string& body) const {
    return send(fmt::format("{} HTTP/1.1\r\n{}Connection: close\r\nContent-Length: {}\r\n\r\n{}", line,
                            headers, body.size(), body));
  }

  [[nodiscard]] Answer ask(const std::string& line, const std::string& body = "") const {
    return answer_on(begin(line, body));
  }

  [[nodiscard]] Json complete(const char* route, const Json& request) const {
    const Answer answer = ask(route, request.dump());
    CAPTURE(answer.body);
    REQUIRE(answer.status == 200);
    return Json::parse(answer.body);
  }

  /// The JSON of each event. No event is divided among chunks.
  [[nodiscard]] std::vector<Json> stream(const char* route, Json request) const {
    request["stream"] = true;
    const std::string all = begin(route, request.dump()).read();
    CHECK_THAT(all, Contains("text/event-stream") && Contains("data: [DONE]\n\n"));
    std::vector<Json> events;
    for (std::size_t at = all.find("\ndata: {"); at != std::string::npos; at = all.find("\ndata: {", at + 1))
      events.push_back(Json::parse(all.substr(at + 7, all.find("\n\n", at) - at - 7)));
    return events;
  }

  [[nodiscard]] bool comes_to_show(const std::string& line) const {
    return eventually(
        [&] { return ask("GET /metrics").body.find("\ntroupe_serve_" + line) != std::string::npos; });
  }

  std::string model = testing::save_tiny_chat_model(folder / "tiny", 100'000);
  std::unique_ptr<Background> server;
  std::string headers;
};

TEST_CASE_METHOD(ServingSite, "a run's model is listed by the run's name, and still answers to `model`") {
  create_directories(folder / "bakery");
  std::filesystem::rename(model, folder / "bakery/model");
  model = folder / "bakery/model";
  folder.write("bakery/metrics.jsonl", "");
  serve({});
  for (const char* name : {"bakery", "model"}) {
    CHECK(complete(completions_route, {{"model", name}, {"prompt", "Hi"}, {"max_tokens", 1}})["model"] ==
          name);
    CHECK(ask(std::string{"GET /v1/models/"} + name).status == 200);
  }
  const Json listed = Json::parse(ask("GET /v1/models").body)["data"];
  REQUIRE(listed.size() == 1);
  CHECK(listed[0]["id"] == "bakery");
}

TEST_CASE_METHOD(ServingSite, "the server answers as generate does, whole and streamed, with each adapter") {
  const std::string adapter = testing::save_tiny_adapter(folder / "adapter", model, 2, "q_proj");
  serve({"--adapter", "tuned=" + adapter});
  const auto generated = [&](const std::string& from, const char* flag) {
    return Json::parse(troupe({"generate", from, "--prompt", "Hi", "--max-tokens", "12", "--seed", "5",
                               "--top-k", "3", "--json", flag})
                           .output)["text"];
  };
  const Json sampling{{"max_tokens", 12}, {"seed", 5}, {"top_k", 3}};

  Json request = sampling;
  request.update({{"model", "tuned"}, {"prompt", "Hi"}, {"n", 2}, {"logprobs", 2}});
  const Json text = complete(completions_route, request);
  CHECK(text["choices"][0]["text"] == generated(adapter, "--timing"));
  CHECK(text["choices"][1]["text"] != text["choices"][0]["text"]);
  CHECK(text["choices"][1]["logprobs"]["token_logprobs"].size() == 12);
  CHECK(text["usage"]["total_tokens"] == 2 + 2 * 12);

  request = sampling;
  request.update({{"model", "tiny"}, {"messages", Json::array({{{"role", "user"}, {"content", "Hi"}}})}});
  const Json answer = complete(chat_route, request)["choices"][0];
  CHECK(answer["message"]["content"] == generated(model, "--chat"));
  CHECK(answer["finish_reason"] == "length");

  request["model"] = model;
  request["stream_options"] = {{"include_usage", true}};
  std::vector<Json> events = stream(chat_route, request);
  CHECK(events.back()["usage"]["prompt_tokens_details"]["cached_tokens"] == 16);
  events.pop_back();
  std::string joined;
  for (const Json& event : events) joined += event["choices"][0]["delta"]["content"].get<std::string>();
  CHECK(answer["message"]["content"] == joined);
  CHECK(events.back()["choices"][0]["finish_reason"] == "length");

  CHECK(Json::parse(ask("GET /v1/models").body)["data"][1]["id"] == "tuned");
  CHECK(ask("GET /health").body == R"({"status":"ok","replicas":1,"ready":1})");
  CHECK(comes_to_show(R"(requests_total{status="200"} 3)"));
}

TEST_CASE_METHOD(ServingSite, "a request that cannot be served is refused, with the parameter's name") {
  serve({});
  const std::string hello = R"("messages": [{"role": "user", "content": "Hi"}])";
  const std::vector<std::tuple<const char*, std::string, int, const char*>> cases{
      {completions_route, "{", 400, "not valid JSON"},
      {completions_route, std::string(100'000, '['), 400, "nested more than 32 deep"},
      {completions_route, "{}", 400, R"("param":"prompt")"},
      {completions_route, R"({"prompt": "a", "model": "other"})", 404, "this server has tiny"},
      {completions_route, R"({"prompt": "a", "suffix": "b"})", 400, "suffix is not supported"},
      {completions_route, R"({"prompt": "a", "presence_penalty": 1})", 400,
       "presence_penalty is not supported"},
      {completions_route, R"({"prompt": "a", "max_tokens": 100000})", 400, "context_length_exceeded"},
      {completions_route, R"({"prompt": "a", "n": 129})", 400, "from 1 to 128"},
      {completions_route, R"({"prompt": [999]})", 400, "outside the model's vocabulary"},
      {chat_route, "{" + hello + R"(, "temperature": "hot"})", 400, R"("param":"temperature")"},
      {chat_route, "{" + hello + R"(, "tools": [{}]})", 400, "tools is not supported"},
      {chat_route, R"({"messages": [{"role": "king", "content": "Hi"}]})", 400, "king"},
      {"GET /v1/completions", "", 405, "takes POST"},
      {"POST /v1/embeddings", "", 404, "there is no route"}};
  for (const auto& [route, body, status, message] : cases) {
    const Answer answer = ask(route, body);
    CHECK(answer.status == status);
    CHECK_THAT(answer.body, Contains(message));
  }
  CHECK(answer_on(send("POST /v1/completions HTTP/1.1\r\nContent-Length: 5000000\r\n\r\n")).status == 413);
  for (const char* foreign : {"Origin: http://example.org\r\n", "Host: example.org\r\n"}) {
    headers = foreign;
    CHECK(ask("GET /v1/models").status == 403);
  }
}

TEST_CASE_METHOD(ServingSite, "a key is needed beyond loopback, and then on every route but health") {
  const Ran open = troupe({"serve", model, "--bind", "0.0.0.0"});
  CHECK(open.status == 2);
  CHECK_THAT(open.errors, Contains("needs --api-key"));

  serve({"--api-key", "secret"});
  for (const char* wrong : {"", "Authorization: Bearer secre\r\n"}) {
    headers = wrong;
    for (const char* route : {"GET /v1/models", "GET /metrics", completions_route})
      CHECK(ask(route).status == 401);
  }
  CHECK(eventually([&] { return ask("GET /health").status == 200; }));
  headers = "Authorization: Bearer secret\r\n";
  CHECK(ask("GET /v1/models").status == 200);
}

TEST_CASE_METHOD(ServingSite,
                 "a full queue gives 429, and a client that leaves frees its place and its pages") {
  serve({"--max-requests", "1", "--max-waiting", "0"});
  for (const bool streams : {false, true}) {
    const Json endless{{"prompt", "a"}, {"max_tokens", 99'000}, {"ignore_eos", true}, {"stream", streams}};
    {
      const Descriptor connection = begin(completions_route, endless.dump());
      REQUIRE(comes_to_show(R"(replica_requests{replica="0"} 1)"));
      const Answer refused = ask(completions_route, R"({"prompt": "b"})");
      CHECK(refused.status == 429);
      CHECK_THAT(refused.head, Contains("Retry-After"));
    }
    CHECK(comes_to_show(fmt::format(R"(requests_total{{status="499"}} {})", streams ? 2 : 1)));
    CHECK(comes_to_show(R"(replica_requests{replica="0"} 0)"));
    CHECK(comes_to_show(R"(cache_pages_used{replica="0"} 0)"));
  }
  CHECK(ask(completions_route, R"({"prompt": "b"})").status == 200);
}

TEST_CASE_METHOD(ServingSite, "a server that is stopped tells the requests that it cannot finish") {
  serve({});
  const Descriptor open =
      begin(completions_route, R"({"prompt": "a", "max_tokens": 99000, "ignore_eos": true, "n": 2})");
  REQUIRE(comes_to_show(R"(replica_requests{replica="0"} 2)"));
  kill(server->pid(), SIGTERM);
  REQUIRE(eventually([&] { return ask("GET /health").body.find("stopping") != std::string::npos; }));
  CHECK(ask(completions_route, R"({"prompt": "b"})").status == 503);
  CHECK_THAT(answer_on(open).body, Contains("the server is stopping"));
  CHECK(server->finish().status == 0);
}

TEST_CASE_METHOD(ServingSite, "the server runs as a job, and replaces a replica that is killed", "[POOL-1]") {
  start_head();
  const std::string job =
      submit(fmt::format("exec '{}' serve '{}' --port 0 --cache-tokens 1000", TROUPE_COMMAND, model));
  find_port([&] { return log(job); });
  const Json request{{"prompt", "Hi"}, {"temperature", 0}};
  const Json before = complete(completions_route, request)["choices"];

  for (const Json& actor : json({"list", "actors"})) {
    if (actor.at("type") == "troupe.InferenceEngine") kill(actor.at("pid"), SIGKILL);
  }
  CHECK(complete(completions_route, request)["choices"] == before);
  CHECK(comes_to_show(R"(replica_replacements_total{replica="0"} 1)"));
  CHECK(troupe({"job", "stop", job}).status == 0);
  CHECK(eventually([&] { return json({"list", "actors"}).empty(); }));
}

}  // namespace
}  // namespace troupe::cli
