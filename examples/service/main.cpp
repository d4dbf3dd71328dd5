// An HTTP service that owns a Runtime, and batches its requests to a pool of model actors.
//
//   service [PORT]     8080 by default, and 0 for any; then: curl 'localhost:8080/score?text=hello'

#include <troupe/troupe.hpp>

#include <civetweb.h>

#include <array>
#include <csignal>
#include <cstring>
#include <iostream>
#include <limits>
#include <memory>

#include "batcher.hpp"
#include "model.hpp"

namespace {

int reply(mg_connection* connection, int status, const std::string& line) {
  mg_printf(connection, "HTTP/1.1 %d %s\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n\r\n%s\n",
            status, mg_get_response_code_text(connection, status), line.size() + 1, line.c_str());
  return status;
}

int answer(mg_connection* connection) {
  const mg_request_info& request = *mg_get_request_info(connection);
  if (std::strcmp(request.local_uri, "/score") != 0) return reply(connection, 404, "there is only /score");
  const char* query = request.query_string != nullptr ? request.query_string : "";
  std::array<char, 4097> text{};
  const int size = mg_get_var(query, std::strlen(query), "text", text.data(), text.size());
  if (size < 0) return reply(connection, 400, "give ?text=, of at most 4096 bytes");
  try {
    Batcher& batcher = *static_cast<Batcher*>(request.user_data);
    return reply(connection, 200,
                 std::to_string(batcher.score({text.data(), static_cast<std::size_t>(size)})));
  } catch (const troupe::Error& error) {
    return reply(connection, 503, error.what());
  }
}

/// Serves until one of `endings` comes, and then finishes the requests under way.
void serve(Batcher& batcher, const std::string& port, const sigset_t& endings) {
  const std::string address = "127.0.0.1:" + port;
  std::array<const char*, 9> options{"listening_ports",
                                     address.c_str(),
                                     "num_threads",
                                     "64",
                                     "enable_keep_alive",
                                     "yes",
                                     "tcp_nodelay",
                                     "1",
                                     nullptr};
  const mg_callbacks callbacks{.begin_request = &answer};
  mg_init_library(0);
  const std::unique_ptr<mg_context, decltype(&mg_stop)> server{mg_start(&callbacks, &batcher, options.data()),
                                                               &mg_stop};
  if (!server) throw troupe::IoError{"cannot listen on " + address};
  mg_server_port bound{};
  mg_get_server_ports(server.get(), 1, &bound);
  std::cout << "Listening on 127.0.0.1:" << bound.port << '\n' << std::flush;
  int ending = 0;
  sigwait(&endings, &ending);
}

}  // namespace

int main(int argc, char** argv) try {
  troupe::Registry code;
  code.add_actor<Model>("Model").add<&Model::score>("score");
  troupe::serve_if_worker(code, argc, argv);

  // Signals are the host's business. Troupe installs no handler, and its threads take none.
  sigset_t endings;
  sigemptyset(&endings);
  sigaddset(&endings, SIGINT);
  sigaddset(&endings, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &endings, nullptr);

  const auto log = [](const troupe::LogRecord& record) {
    std::clog << record.source << ": " << record.text << '\n';
  };
  troupe::Runtime runtime = troupe::start(code, {.address = "", .log = log});
  std::vector<troupe::Actor<Model>> models(2);
  for (auto& model : models) model = runtime.spawn<Model>({.restarts = std::numeric_limits<int>::max()});
  Batcher batcher{models};
  serve(batcher, argc > 1 ? argv[1] : "8080", endings);
  return runtime.shutdown_within(std::chrono::seconds{5}) ? 0 : 1;
} catch (const troupe::Error& error) {
  std::cerr << "service: " << error.what() << '\n';
  return 1;
}
