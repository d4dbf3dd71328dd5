#pragma once

#include "files.hpp"
#include "http_front.hpp"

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

/// Each request takes one thread until it is answered.
inline constexpr int http_threads = 128;

class HttpRequest {
 public:
  HttpRequest(mg_connection* connection, const HttpFront* front) : connection_{connection}, front_{front} {}

  [[nodiscard]] std::string_view method() const;
  /// The parts between slashes, decoded.
  [[nodiscard]] std::vector<std::string> path() const;
  [[nodiscard]] std::optional<std::string> parameter(const char* name) const;
  /// Empty if it is missing.
  [[nodiscard]] std::string_view header(const char* name) const;
  /// Throws LimitExceeded, before it reads anything if the length is declared.
  [[nodiscard]] std::string read_body(std::uint64_t most) const;
  /// Whether the client has closed its connection, or its sending side.
  [[nodiscard]] bool client_has_left() const;

 private:
  mg_connection* connection_;
  const HttpFront* front_;
};

/// Sends a body in chunks.
class ChunkWriter {
 public:
  explicit ChunkWriter(mg_connection* connection) : connection_{connection} {}

  /// Returns false once the client has gone, or has stopped reading.
  [[nodiscard]] bool send(std::string_view bytes) const;

 private:
  mg_connection* connection_;
};

/// The sending side of a WebSocket.
class WebSocket {
 public:
  explicit WebSocket(mg_connection* connection) : connection_{connection} {}

  /// Sends UTF-8 text, or if there is none a pong, which unlike a ping gets no answer that would have to be
  /// read. Throws Disconnected once the client has gone.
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
  /// If set, it writes the body, and must not throw.
  std::function<void(const ChunkWriter&)> chunks;
};

/// A port that is bound but not listened on. An HttpServer can take it, and the system gives it to nobody who
/// asks for any free port.
struct HeldPort {
  Descriptor socket;
  int number = 0;
};

/// Takes a free port if `port` is 0. Throws IoError if the port is in use.
[[nodiscard]] HeldPort hold_http_port(const std::string& host, int port,
                                      std::string_view port_option = "--http-port");

/// Answers one request a connection, on many threads.
class HttpServer {
 public:
  /// What it throws is answered with the status for that error's code, and its message.
  using Handler = std::function<HttpResponse(const HttpRequest&)>;

  /// Listens at once, for https alone if it is given a certificate. Throws IoError if the port is in use, and
  /// InvalidArgument if the certificate's files cannot be used.
  HttpServer(const std::string& host, int port, const std::optional<CertificateFiles>& certificate = {},
             int threads = http_threads);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  ~HttpServer();

  /// Waits for the requests under way. With no handler, as at first, every answer is 503.
  void serve(Handler handler);

 private:
  class Listener;
  std::optional<HttpFront> front_;  ///< It outlasts the listener, to pass its last answers on.
  std::unique_ptr<Listener> listener_;
};

}  // namespace troupe::cli
