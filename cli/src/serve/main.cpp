// The program behind `troupe serve`. Its replicas are this program again.

#include <troupe/actors/runtime.hpp>

#include "cluster/text.hpp"
#include "inference_options.hpp"
#include "model_api.hpp"
#include "stop_signals.hpp"
#include "training_commands.hpp"

#include <sys/resource.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <thread>

namespace troupe::cli {
namespace {

constexpr std::chrono::seconds time_to_finish{10};
constexpr std::chrono::milliseconds watch_interval{50};

struct ServeCall {
  EngineFlags engine;
  std::string host;
  int port = 0;
  std::string key;
  std::map<std::string, std::string> adapters;
  train::EnginePoolOptions pool;
};

std::optional<ServeCall> parse_serve(Arguments arguments) {
  ServeCall call;
  std::optional<std::string> port;
  std::optional<std::string> bind;
  std::optional<std::string> key;
  std::optional<std::string> replicas;
  std::optional<std::string> most_waiting;
  std::vector<std::string> adapters;
  bool no_locality = false;
  Options parser{"serve", "Serves a model over OpenAI's API, and prints its address."};
  call.engine.add_to(parser);
  parser.optional("--port", port, "0 takes a free one (8000)")
      .optional("--bind", bind, "The address to listen on; any but loopback needs a key (127.0.0.1)")
      .optional("--api-key", key, "What clients must send as their bearer token (TROUPE_API_KEY)")
      .optional("--replicas", replicas,
                "Copies of the model, each on a GPU of its own or on a share of the cores (1)")
      .repeated("--adapter", adapters, "NAME=FOLDER: a LoRA adapter, which requests choose as the model NAME")
      .optional("--max-waiting", most_waiting, "Requests that may wait for a place; more get 429 (256)")
      .flag("--no-locality", no_locality, "Do not prefer the replica that has the start of a prompt cached");
  if (!parser.parse(arguments)) return std::nullopt;

  call.host = bind.value_or("127.0.0.1");
  call.port = parse_port("--port", port.value_or("8000"));
  if (key && key->empty()) throw InvalidArgument{"--api-key is empty"};
  call.key = key.value_or(variable("TROUPE_API_KEY").value_or(""));
  if (std::ranges::any_of(call.key, [](unsigned char letter) { return letter <= ' ' || letter > '~'; }))
    throw InvalidArgument{"the API key has a space, or a character that an HTTP header cannot hold"};
  if (call.key.empty() && !is_loopback_host(call.host)) {
    throw InvalidArgument{
        fmt::format("--bind {} lets other machines in, so it needs --api-key or TROUPE_API_KEY", call.host)};
  }
  for (const std::string& adapter : adapters) {
    const auto [name, folder] = parse_assignment("--adapter", adapter);
    if (!call.adapters.emplace(name, folder).second)
      throw InvalidArgument{"--adapter has the name " + name + " twice"};
  }
  call.pool = {
      .engine = call.engine.engine(),
      .replicas = parse_count("--replicas", replicas.value_or("1")),
      .most_waiting = parse_count("--max-waiting", most_waiting.value_or("256")),
      .locality = !no_locality,
      .on_notice = [](const std::string& sentence) { std::fputs((sentence + "\n").c_str(), stderr); }};
  return call;
}

ServedModel find_served_model(const ServeCall& call) {
  const train::InferenceModel model = call.engine.find_model(call.adapters);
  static_cast<void>(model.continue_text(""));  // Without a tokenizer, that says why.
  const std::string& given = model.name();
  const std::size_t revision = train::is_hub_name(given) ? given.find('@') : std::string::npos;
  const std::filesystem::path path = std::filesystem::absolute(given.substr(0, revision)).lexically_normal();
  const std::filesystem::path folder = path.has_filename() ? path : path.parent_path();
  const std::string name = folder.filename();
  if (call.adapters.contains(name)) throw InvalidArgument{"--adapter has the model's own name, " + name};
  // Every training run calls its result `model`, so the run's name says more.
  const std::string run = folder.parent_path().filename();
  std::error_code unreadable;
  const bool is_of_a_run = name == "model" && exists(folder.parent_path() / "metrics.jsonl", unreadable);
  if (is_of_a_run && !run.empty() && !call.adapters.contains(run)) return {model, run, name};
  return {model, name};
}

/// Each open request has three sockets.
void allow_many_descriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

/// Returns once a signal has come and the open requests have had their time. Throws if the pool fails.
void serve_until_stopped(const train::EnginePool& pool, ModelApi& api, HttpServer& server) {
  try {
    for (; !stop_signalled(); std::this_thread::sleep_for(watch_interval)) static_cast<void>(pool.status());
  } catch (const Error&) {
    server.serve(nullptr);  // The open requests get the cause too.
    throw;
  }
  api.begin_stopping();
  const auto deadline = std::chrono::steady_clock::now() + time_to_finish;
  while (api.open_requests() != 0 && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(watch_interval);
  api.abort_requests();
  server.serve(nullptr);
}

int run_serve(Arguments arguments) {
  const std::optional<ServeCall> call = parse_serve(arguments);
  if (!call) return 0;
  const HeldPort port = hold_http_port(call->host, call->port, "--port");
  const ServedModel served = find_served_model(*call);
  allow_many_descriptors();
  std::signal(SIGPIPE, SIG_IGN);

  const Runtime runtime = start(training_code());
  const train::EnginePool pool{runtime, served.model, call->pool};
  ModelApi api{served, pool, call->key};
  // Some threads are left for refusals, health checks and metrics.
  const std::size_t threads = std::min(pool.status().capacity, most_open_requests) + 32;
  HttpServer server{call->host, port.number, std::nullopt, static_cast<int>(threads)};
  server.serve([&api](const HttpRequest& request) { return api.answer(request); });
  static_cast<void>(stop_signalled());
  fmt::print(stderr, "Serving {}\n", fmt::join(served.names(), ", "));
  print_now(fmt::format("http://{}:{}/v1\n", call->host, port.number));
  serve_until_stopped(pool, api, server);
  return 0;
}

}  // namespace
}  // namespace troupe::cli

int main(int argc, char** argv) {
  using namespace troupe::cli;
  troupe::serve_if_worker(training_code(), argc, argv);
  constexpr auto commands = std::to_array<Command>({{"serve", "", run_serve}});
  return dispatch(commands, {argv, static_cast<std::size_t>(argc)});
}
