#pragma once

#include <civetweb.h>

#include <array>
#include <condition_variable>
#include <cstdint>
#include <cstring>
#include <iostream>
#include <mutex>
#include <set>
#include <stdexcept>
#include <string>
#include <string_view>

#include "batcher.hpp"

/// The HTTP side, on loopback. CivetWeb gives each open connection a thread, so those bound the requests
/// under way, and further connections wait in the kernel's queue.
class Server {
 public:
  /// Port 0 is any free one.
  Server(Batcher& batcher, std::uint16_t port) : batcher_{batcher} {
    const std::string address = "127.0.0.1:" + std::to_string(port);
    const std::string thread_count = std::to_string(threads);
    // clang-format off
    std::array<const char*, 13> options{"listening_ports", address.c_str(),
                                        "listen_backlog", "1024",
                                        "num_threads", thread_count.c_str(),
                                        "request_timeout_ms", "5000",
                                        "enable_keep_alive", "yes",
                                        "tcp_nodelay", "1"};
    // clang-format on
    const mg_callbacks callbacks{
        .begin_request = &on_request, .connection_close = &on_close, .init_connection = &on_open};
    mg_init_library(0);
    context_ = mg_start(&callbacks, this, options.data());
    if (context_ == nullptr) throw std::runtime_error{"cannot listen on " + address};
  }
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  /// Answers the requests under way first, because CivetWeb writes nothing once it is told to stop.
  ~Server() {
    {
      std::unique_lock lock{mutex_};
      stopping_ = true;
      answered_.wait(lock, [this] { return under_way_ == 0; });
    }
    mg_stop(context_);
    mg_exit_library();
  }

  [[nodiscard]] int port() const {
    mg_server_port bound{};
    mg_get_server_ports(context_, 1, &bound);
    return bound.port;
  }

 private:
  struct Answer {
    int status = 0;
    std::string line;
  };

  static constexpr std::size_t threads = 64;
  static constexpr std::size_t longest_text = 4096;

  static Server& of(const mg_connection* connection) {
    return *static_cast<Server*>(mg_get_user_data(mg_get_context(connection)));
  }

  static int on_open(const mg_connection* connection, void** /*data*/) {
    Server& server = of(connection);
    const std::lock_guard lock{server.mutex_};
    server.open_.insert(connection);
    return 0;
  }

  static void on_close(const mg_connection* connection) {
    Server& server = of(connection);
    const std::lock_guard lock{server.mutex_};
    server.open_.erase(connection);
  }

  static int on_request(mg_connection* connection) { return of(connection).serve(connection); }

  int serve(mg_connection* connection) {
    std::unique_lock lock{mutex_};
    if (stopping_) {
      lock.unlock();
      return send(connection, {503, "the service is stopping"}, false);
    }
    const int others = under_way_++;
    // With every thread taken, connections that were kept would shut the waiting ones out for good.
    const bool has_room = open_.size() < threads;
    lock.unlock();
    const int status = send(connection, answer_to(*mg_get_request_info(connection), others), has_room);
    lock.lock();
    if (--under_way_ == 0) answered_.notify_all();
    return status;
  }

  /// No exception may reach CivetWeb, which is C.
  Answer answer_to(const mg_request_info& request, int others) try {
    const std::string_view path = request.local_uri;
    if (path != "/score" && path != "/health") return {404, "there are only /score and /health"};
    if (std::strcmp(request.request_method, "GET") != 0) return {405, "only GET is served"};
    if (path == "/health") return {200, std::to_string(others) + " under way"};

    const char* query = request.query_string != nullptr ? request.query_string : "";
    std::array<char, longest_text + 1> text{};
    const int size = mg_get_var(query, std::strlen(query), "text", text.data(), text.size());
    if (size < 0) return {400, "give ?text=, of at most " + std::to_string(longest_text) + " bytes"};
    return {200, std::to_string(batcher_.score({text.data(), static_cast<std::size_t>(size)}))};
  } catch (const std::exception& error) {
    // The cause may hold a crash report, which is for the log and not for clients.
    std::clog << std::string{"service: "} + error.what() + '\n';
    return {503, "no model could score the text; try again"};
  }

  static int send(mg_connection* connection, const Answer& answer, bool may_keep) {
    const mg_request_info& request = *mg_get_request_info(connection);
    // What is left unread of a body would be taken for the next request.
    const bool keep = may_keep && answer.status == 200 && request.content_length <= 0 &&
                      mg_get_header(connection, "Transfer-Encoding") == nullptr &&
                      std::strcmp(request.http_version, "1.1") == 0;
    if (!keep) mg_disable_connection_keep_alive(connection);
    const std::string body = answer.line + '\n';
    mg_printf(connection, "HTTP/1.1 %d %s\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n%s%s\r\n%s",
              answer.status, mg_get_response_code_text(connection, answer.status), body.size(),
              answer.status == 405 ? "Allow: GET\r\n" : "", keep ? "" : "Connection: close\r\n",
              std::strcmp(request.request_method, "HEAD") == 0 ? "" : body.c_str());
    return answer.status;
  }

  Batcher& batcher_;
  std::mutex mutex_;
  std::condition_variable answered_;
  std::set<const mg_connection*> open_;
  int under_way_ = 0;
  bool stopping_ = false;
  mg_context* context_ = nullptr;
};
