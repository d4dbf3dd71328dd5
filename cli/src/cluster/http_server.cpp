#include "http_server.hpp"

#include <troupe/runtime/error.hpp>

#include "files.hpp"
#include "refusal.hpp"
#include "text.hpp"

#include <arpa/inet.h>
#include <civetweb.h>
#include <fmt/core.h>
#include <netdb.h>

#include <array>
#include <condition_variable>
#include <cstring>
#include <future>
#include <mutex>
#include <thread>

namespace troupe::cli {
namespace {

/// Passes a stream from the request's callback to the WebSocket's, which CivetWeb calls next on that thread.
thread_local std::function<void(const WebSocket&)> accepted_stream;

/// CivetWeb's threads have stacks of 100 KiB, which is too little for calls into the runtime.
template <class Work>
auto on_full_stack(const Work& work) {
  return std::async(std::launch::async, work).get();
}

int http_status_for(ErrorCode code) {
  switch (code) {
    case ErrorCode::InvalidArgument:
    case ErrorCode::InvalidData:
    case ErrorCode::Unschedulable:
      return 400;
    case ErrorCode::NotFound:
      return 404;
    case ErrorCode::AlreadyExists:
      return 409;
    case ErrorCode::LimitExceeded:
      return 413;
    case ErrorCode::Disconnected:
      return 503;
    case ErrorCode::DiskFull:
      return 507;
    default:
      return 500;
  }
}

HttpResponse response_of(const HttpServer::Handler* handler, const HttpRequest& request) try {
  if (handler == nullptr)
    return {.status = 503, .body = "the head is starting or stopping", .headers = {{"Retry-After", "1"}}};
  HttpResponse response = on_full_stack([&] { return (*handler)(request); });
  if (response.stream && request.header("Sec-WebSocket-Key").empty()) {
    throw InvalidArgument{"this address takes a WebSocket"};
  }
  return response;
} catch (const RequestRefused& error) {
  return {.status = 503, .body = error.what()};
} catch (const Error& error) {
  HttpResponse response{.status = http_status_for(error.code()), .body = error.what()};
  if (response.status == 503) response.headers["Retry-After"] = "1";
  return response;
} catch (const std::exception& error) {
  return {.status = 500, .body = error.what()};
}

void send_response(mg_connection* connection, const HttpResponse& response) {
  std::string head = fmt::format(
      "HTTP/1.1 {} {}\r\nContent-Type: {}\r\n{}\r\nConnection: close\r\n"
      "Cache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n",
      response.status, mg_get_response_code_text(connection, response.status), response.type,
      response.chunks ? "Transfer-Encoding: chunked"
                      : fmt::format("Content-Length: {}", response.body.size()));
  for (const auto& [name, value] : response.headers) head += fmt::format("{}: {}\r\n", name, value);
  head += "\r\n";
  mg_disable_connection_keep_alive(connection);
  mg_write(connection, head.data(), head.size());
  if (response.chunks) {
    on_full_stack([&] { response.chunks(ChunkWriter{connection}); });
    mg_send_chunk(connection, "", 0);
  } else {
    mg_write(connection, response.body.data(), response.body.size());
  }
}

void run_stream(mg_connection* connection, void* /*unused*/) {
  constexpr std::string_view normal_closure = "\x03\xE8";
  constexpr std::string_view internal_error = "\x03\xF3";
  std::string_view code = normal_closure;
  try {
    const auto stream = std::exchange(accepted_stream, {});
    on_full_stack([&] { stream(WebSocket{connection}); });
  } catch (const std::exception&) {
    code = internal_error;
  }
  mg_websocket_write(connection, MG_WEBSOCKET_OPCODE_CONNECTION_CLOSE, code.data(), code.size());
}

/// Reads on until the client's closing frame: a socket closed with unread bytes loses what it was sending.
int await_closing_frame(mg_connection* /*connection*/, int bits, char* /*data*/, std::size_t /*size*/,
                        void* /*unused*/) {
  return (bits & 0xF) == MG_WEBSOCKET_OPCODE_CONNECTION_CLOSE ? 0 : 1;
}

sockaddr_in ipv4_address(const std::string& host, int port) {
  const addrinfo wanted{.ai_family = AF_INET};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &wanted, &found); error != 0) {
    throw InvalidArgument{fmt::format("cannot listen on \"{}\": {}", host, gai_strerror(error))};
  }
  sockaddr_in address{};
  std::memcpy(&address, found->ai_addr, sizeof address);
  freeaddrinfo(found);
  address.sin_port = htons(port);
  return address;
}

}  // namespace

std::string_view HttpRequest::method() const { return mg_get_request_info(connection_)->request_method; }

std::vector<std::string> HttpRequest::path() const {
  const char* raw = mg_get_request_info(connection_)->local_uri_raw;
  std::vector<std::string> parts;
  for (const std::string_view encoded : split(raw != nullptr ? raw : "", '/')) {
    const int size = static_cast<int>(encoded.size());
    std::string& part = parts.emplace_back(size + 1, '\0');
    part.resize(mg_url_decode(std::string{encoded}.c_str(), size, part.data(), size + 1, 0));
  }
  return parts;
}

std::optional<std::string> HttpRequest::parameter(const char* name) const {
  const char* query = mg_get_request_info(connection_)->query_string;
  if (query == nullptr) return std::nullopt;
  std::string value(std::strlen(query) + 1, '\0');
  const int size = mg_get_var(query, value.size() - 1, name, value.data(), value.size());
  return size < 0 ? std::nullopt : std::optional{value.substr(0, size)};
}

std::string_view HttpRequest::header(const char* name) const {
  const char* value = mg_get_header(connection_, name);
  return value != nullptr ? value : "";
}

std::string HttpRequest::read_body(std::uint64_t most) const {
  const auto check_size = [most](std::int64_t size) {
    if (std::cmp_greater(size, most))
      throw LimitExceeded{"the request's body is past its limit of " + bytes_text(most)};
  };
  const std::int64_t declared = mg_get_request_info(connection_)->content_length;
  check_size(declared);
  if (!header("Expect").empty()) mg_printf(connection_, "HTTP/1.1 100 Continue\r\n\r\n");
  std::string body;
  std::array<char, 16384> chunk{};
  int count = 0;
  while ((count = mg_read(connection_, chunk.data(), chunk.size())) > 0) {
    body.append(chunk.data(), count);
    check_size(std::ssize(body));
  }
  if (count < 0 || std::ssize(body) < declared) throw InvalidData{"the request's body was cut short"};
  return body;
}

bool HttpRequest::client_has_left() const {
  return front_->has_left(mg_get_request_info(connection_)->remote_port);
}

bool ChunkWriter::send(std::string_view bytes) const {
  if (bytes.empty()) return true;  // An empty chunk would end the body.
  // In one write, since mg_send_chunk makes three packets of it.
  const std::string chunk = fmt::format("{:x}\r\n{}\r\n", bytes.size(), bytes);
  return mg_write(connection_, chunk.data(), chunk.size()) == std::ssize(chunk);
}

void WebSocket::send(std::string_view text) const {
  const int kind = text.empty() ? MG_WEBSOCKET_OPCODE_PONG : MG_WEBSOCKET_OPCODE_TEXT;
  if (mg_websocket_write(connection_, kind, text.data(), text.size()) < std::max<int>(std::ssize(text), 1)) {
    throw Disconnected{"the client has gone, or has stopped reading"};
  }
}

HeldPort hold_http_port(const std::string& host, int port, std::string_view port_option) {
  sockaddr_in address = ipv4_address(host, port);
  socklen_t size = sizeof address;
  Descriptor held{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  const int yes = 1;
  setsockopt(held.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  if (held.get() < 0 || bind(held.get(), reinterpret_cast<const sockaddr*>(&address), size) != 0 ||
      getsockname(held.get(), reinterpret_cast<sockaddr*>(&address), &size) != 0) {
    throw_errno(fmt::format("cannot serve HTTP on {}:{} (see --bind and {})", host, port, port_option));
  }
  return {std::move(held), ntohs(address.sin_port)};
}

class HttpServer::Listener {
 public:
  /// On a free port of loopback.
  explicit Listener(int thread_count) : address_{ipv4_address("127.0.0.1", 0)} {
    const std::string endpoint = "127.0.0.1:0";
    const std::string threads = std::to_string(thread_count);
    // clang-format off
    std::array<const char*, 15> options{"listening_ports", endpoint.c_str(),
                                        "num_threads", threads.c_str(),
                                        "request_timeout_ms", "10000",
                                        "websocket_timeout_ms", "10000",
                                        "max_request_size", "16384",
                                        "decode_url", "no",
                                        "tcp_nodelay", "1"};
    // clang-format on
    mg_init_library(0);
    const mg_callbacks callbacks{.begin_request = begin_request, .connection_close = drop_stream};
    context_ = mg_start(&callbacks, this, options.data());
    if (context_ == nullptr) throw IoError{"cannot serve HTTP on " + endpoint};
    mg_set_websocket_handler(context_, "**", nullptr, run_stream, await_closing_frame, nullptr, nullptr);
    mg_server_port bound{};
    mg_get_server_ports(context_, 1, &bound);
    address_.sin_port = htons(bound.port);
  }
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;

  ~Listener() {
    // CivetWeb looks for a stop only when a connection comes, or every two seconds.
    const std::jthread prober{[this](const std::stop_token& stopped) {
      while (!stopped.stop_requested()) {
        std::this_thread::sleep_for(std::chrono::milliseconds{5});
        const Descriptor probe{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
        std::ignore = connect(probe.get(), socket_address(), sizeof address_);
      }
    }};
    mg_stop(context_);
  }

  [[nodiscard]] int port() const { return ntohs(address_.sin_port); }

  void serve(Handler handler, const HttpFront& front) {
    std::unique_lock lock{mutex_};
    handler_.reset();
    idle_.wait(lock, [this] { return under_way_ == 0; });
    front_ = &front;
    if (handler) handler_ = std::make_shared<const Handler>(std::move(handler));
  }

 private:
  [[nodiscard]] const sockaddr* socket_address() const {
    return reinterpret_cast<const sockaddr*>(&address_);
  }

  /// Returns the status that was sent, or 0 for CivetWeb to go on with a WebSocket's handshake.
  static int begin_request(mg_connection* connection) {
    return static_cast<Listener*>(mg_get_request_info(connection)->user_data)->answer(connection);
  }

  int answer(mg_connection* connection) {
    std::unique_lock lock{mutex_};
    std::shared_ptr<const Handler> handler = handler_;
    std::shared_ptr<void> counted;
    if (handler) {
      ++under_way_;
      counted = {nullptr, [this](void* /*unused*/) {
                   const std::lock_guard done{mutex_};
                   if (--under_way_ == 0) idle_.notify_all();
                 }};
    }
    const HttpRequest request{connection, front_};
    lock.unlock();
    HttpResponse response = response_of(handler.get(), request);
    if (!response.stream) {
      send_response(connection, response);
      return response.status;
    }
    accepted_stream = [counted, stream = std::move(response.stream)](const WebSocket& socket) {
      stream(socket);
    };
    return 0;
  }

  /// Drops a stream whose handshake failed.
  static void drop_stream(const mg_connection* /*connection*/) { accepted_stream = {}; }

  sockaddr_in address_;
  mg_context* context_ = nullptr;
  std::mutex mutex_;
  std::condition_variable idle_;
  std::shared_ptr<const Handler> handler_;
  const HttpFront* front_ = nullptr;  ///< Set with the first handler.
  int under_way_ = 0;
};

HttpServer::HttpServer(const std::string& host, int port, const std::optional<CertificateFiles>& certificate,
                       int threads)
    : listener_{std::make_unique<Listener>(threads)} {
  constexpr std::size_t connections_per_thread = 4;
  front_.emplace(certificate, fmt::format("{}:{}", host, port), listener_->port(),
                 connections_per_thread * static_cast<std::size_t>(threads));
}

HttpServer::~HttpServer() = default;

void HttpServer::serve(Handler handler) { listener_->serve(std::move(handler), front_.value()); }

}  // namespace troupe::cli
