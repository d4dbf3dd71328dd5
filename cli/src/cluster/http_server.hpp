#pragma once

#include "https_front.hpp"

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

struct mg_connection;

namespace troupe::cli {

/// Each connection takes one thread while it is open.
inline constexpr int http_threads = 128;

class HttpRequest {
 public:
  explicit HttpRequest(mg_connection* connection) : connection_{connection} {}

  [[nodiscard]] std::string_view method() const;
  /// The parts between slashes, decoded.
  [[nodiscard]] std::vector<std::string> path() const;
  [[nodiscard]] std::optional<std::string> parameter(const char* name) const;
  /// Empty if it is missing.
  [[nodiscard]] std::string_view header(const char* name) const;
  /// Throws LimitExceeded, before it reads anything if the length is declared.
  [[nodiscard]] std::string read_body(std::uint64_t most) const;

 private:
  mg_connection* connection_;
};

/// The sending side of a WebSocket.
class WebSocket {
 public:
  explicit WebSocket(mg_connection* connection) : connection_{connection} {}

  /// Sends UTF-8 text, or a ping if there is none. Throws Disconnected once the client has gone.
  void send(std::string_view text) const;

 private:
  mg_connection* connection_;
};

struct HttpResponse {
  int status = 200;
  std::string type = "text/plain; charset=utf-8";
  std::string body;
  std::map<std::string, std::string> headers;
  /// If set, the connection becomes a WebSocket, which is closed cleanly when this returns.
  std::function<void(const WebSocket&)> stream;
};

/// Answers one request a connection, on many threads.
class HttpServer {
 public:
  /// What it throws is answered with the status for that error's code, and its message.
  using Handler = std::function<HttpResponse(const HttpRequest&)>;

  /// Listens at once, for https alone if it is given a certificate. Throws IoError if the port is in use, and
  /// InvalidArgument if the certificate's files cannot be used.
  HttpServer(const std::string& host, int port, const std::optional<CertificateFiles>& certificate = {});
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  ~HttpServer();

  [[nodiscard]] int port() const;
  /// Empty without a certificate.
  [[nodiscard]] std::string certificate_sha256() const;
  /// Such as https://HOST:PORT.
  [[nodiscard]] std::string url(const std::string& host) const;
  /// The same for a HeadClient, which then trusts this server's certificate whatever names it has.
  [[nodiscard]] std::string pinned_url(const std::string& host) const;
  /// Waits for the requests under way. With no handler, as at first, every answer is 503.
  void serve(Handler handler);

 private:
  class Listener;
  std::optional<HttpsFront> front_;  ///< It outlasts the listener, to pass its last answers on.
  std::unique_ptr<Listener> listener_;
};

}  // namespace troupe::cli
