// An HTTP service that owns a Runtime, and batches its requests to a pool of model actors.
//
//   service [PORT]     8080 by default, and 0 for any; then: curl 'localhost:8080/score?text=hello'

#include <troupe/troupe.hpp>

#include <charconv>
#include <csignal>
#include <iostream>
#include <limits>
#include <optional>
#include <string_view>

#include "batcher.hpp"
#include "model.hpp"
#include "server.hpp"

namespace {

std::optional<std::uint16_t> port_in(std::string_view text) {
  std::uint16_t port = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), port);
  return error == std::errc{} && end == text.end() ? std::optional{port} : std::nullopt;
}

/// Serves until one of `endings` comes or the cluster is lost, and then answers the requests under way.
void serve(const troupe::Runtime& runtime, std::uint16_t port, const sigset_t& endings) {
  std::vector<troupe::Actor<Model>> models(2);
  for (auto& model : models) model = runtime.spawn<Model>({.restarts = std::numeric_limits<int>::max()});
  Batcher batcher{models};
  const Server server{batcher, port};
  std::cout << "Listening on 127.0.0.1:" << server.port() << '\n' << std::flush;
  const timespec check_interval{.tv_nsec = 200'000'000};
  while (runtime.connected() && sigtimedwait(&endings, nullptr, &check_interval) < 0) {
  }
}

}  // namespace

int main(int argc, char** argv) try {
  troupe::Registry code;
  code.add_actor<Model>("Model").add<&Model::score>("score");
  troupe::serve_if_worker(code, argc, argv);

  const std::optional<std::uint16_t> port = port_in(argc > 1 ? argv[1] : "8080");
  if (!port || argc > 2) {
    std::cerr << "usage: service [PORT], with a port from 0 to 65535\n";
    return 2;
  }

  // Signals are the host's business. Troupe installs no handler, and its threads take none.
  sigset_t endings;
  sigemptyset(&endings);
  sigaddset(&endings, SIGINT);
  sigaddset(&endings, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &endings, nullptr);

  const auto log = [](const troupe::LogRecord& record) {
    std::clog << record.source + ": " + record.text + '\n';
  };
  troupe::Runtime runtime = troupe::start(code, {.address = "", .log = log});
  serve(runtime, *port, endings);

  // An embedded cluster that is lost does not come back, so a failure asks the service manager for a restart.
  return runtime.connected() && runtime.shutdown_within(std::chrono::seconds{5}) ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "service: " << error.what() << '\n';
  return 1;
}
