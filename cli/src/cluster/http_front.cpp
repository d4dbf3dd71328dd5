#include "http_front.hpp"

#include <troupe/runtime/error.hpp>

#include "system/quiet_thread.hpp"
#include "system/socket.hpp"

#include <fmt/core.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/crypto.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <functional>

namespace troupe::cli {
namespace {

constexpr std::chrono::seconds time_for_headers{10};
constexpr std::chrono::seconds closing_time{1};
constexpr std::size_t longest_headers = 16384;

TlsSocket::Deadline from_now(std::chrono::seconds span) { return std::chrono::steady_clock::now() + span; }

detail::Fd listen_for_clients(const std::string& endpoint) try {
  return detail::listen_at(endpoint);
} catch (const NotFound& error) {
  throw InvalidArgument{error.what()};
} catch (const Error& error) {
  throw IoError{fmt::format("cannot serve HTTP (see --bind and --http-port): {}", error.what())};
}

bool begins_with_tls(const detail::Fd& client) {
  constexpr char handshake_record = 0x16;
  char first = 0;
  return recv(client.get(), &first, 1, MSG_PEEK | MSG_DONTWAIT) == 1 && first == handshake_record;
}

void refuse_plain_http(const detail::Fd& client) {
  constexpr std::string_view why =
      "this port takes only https; use https:// in the head's address. If this request had the token, it was "
      "sent in the clear";
  send_all(client,
           fmt::format("HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain\r\nContent-Length: {}\r\n"
                       "Connection: close\r\n\r\n{}",
                       why.size(), why));
}

/// A client's plaintext, with or without TLS around it.
class ClientStream {
 public:
  ClientStream(const detail::Fd& socket, const std::optional<TlsContext>& tls, TlsSocket::Deadline deadline)
      : socket_{socket} {
    if (tls) tls_.emplace(*tls, socket).accept(deadline);
  }

  /// Waits for bytes on the socket. They may hold no plaintext yet. Nothing once the client has closed.
  std::optional<std::string> read(TlsSocket::Deadline deadline) {
    if (tls_) {
      tls_->await_input(deadline);
      return tls_->take_plaintext();
    }
    if (std::chrono::steady_clock::now() > deadline || !detail::await_readable(socket_, deadline))
      throw Disconnected{"it took too long"};
    std::string bytes = receive_some(socket_);
    return bytes.empty() ? std::nullopt : std::optional{std::move(bytes)};
  }

  /// With whatever has come after them. Empty if the client closes first.
  std::string read_headers(TlsSocket::Deadline deadline) {
    std::string bytes = tls_ ? tls_->take_plaintext().value_or("") : "";
    while (bytes.find("\n\r\n") == std::string::npos && bytes.find("\n\n") == std::string::npos &&
           bytes.size() <= longest_headers) {
      const std::optional<std::string> more = read(deadline);
      if (!more) return {};
      bytes += *more;
    }
    return bytes;
  }

  void write(std::string_view bytes) {
    if (tls_) {
      tls_->write(bytes);
    } else {
      send_all(socket_, bytes);
    }
  }
  void close() {
    if (tls_) tls_->close();
  }

 private:
  const detail::Fd& socket_;
  std::optional<TlsSocket> tls_;
};

/// Returns whether the client may send more. Even if not, the server's answer is still passed on.
template <class Read>
bool pass_on_request(const Read& read, const detail::Fd& server) {
  try {
    if (const std::optional<std::string> bytes = read()) {
      send_all(server, *bytes);
      return true;
    }
  } catch (const Disconnected&) {  // NOLINT(*-empty-catch): a server may answer without reading to the end.
  }
  shutdown(server.get(), SHUT_WR);
  return false;
}

/// Returns when the server closes, which it also does to a client that is idle for too long.
void relay_connection(const detail::Fd& socket, ClientStream& client, const std::string& headers,
                      const detail::Fd& server, const std::function<void()>& on_close) {
  bool client_sends = pass_on_request([&] { return headers; }, server);
  while (true) {
    std::array<pollfd, 2> events{
        {{.fd = server.get(), .events = POLLIN}, {.fd = client_sends ? socket.get() : -1, .events = POLLIN}}};
    poll(events.data(), events.size(), -1);
    if (events[0].revents != 0) {
      const std::string answer = receive_some(server);
      if (answer.empty()) return;
      client.write(answer);
    } else if (events[1].revents != 0) {
      client_sends = pass_on_request([&] { return client.read(from_now(closing_time)); }, server);
      if (!client_sends) on_close();
    }
  }
}

int local_port_of(const detail::Fd& socket) {
  sockaddr_in address{};
  socklen_t size = sizeof address;
  getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &size);
  return ntohs(address.sin_port);
}

/// A socket that is closed with unread bytes loses what it was sending.
void await_clients_close(const detail::Fd& client) {
  shutdown(client.get(), SHUT_WR);
  const TlsSocket::Deadline deadline = from_now(closing_time);
  while (std::chrono::steady_clock::now() < deadline && detail::await_readable(client, deadline) &&
         !receive_some(client).empty()) {
  }
}

}  // namespace

HttpFront::HttpFront(const std::optional<CertificateFiles>& certificate, const std::string& endpoint,
                     int inner_port, std::size_t max_connections)
    : tls_{certificate ? std::optional{TlsContext::for_server(*certificate)} : std::nullopt},
      inner_endpoint_{fmt::format("127.0.0.1:{}", inner_port)},
      max_connections_{max_connections},
      listener_{listen_for_clients(endpoint)},
      acceptor_{detail::quiet_thread("troupe-http", [this] { accept_clients(); })} {}

HttpFront::~HttpFront() {
  stop_.notify();
  acceptor_.join();
  std::unique_lock lock{mutex_};
  one_ended_.wait_for(lock, closing_time, [this] {
    return std::ranges::count(clients_, Client::Stage::Asking, &Client::stage) == 0;
  });
  for (const Client& client : clients_) shutdown(client.socket.get(), SHUT_RDWR);
  one_ended_.wait(lock, [this] { return clients_.empty(); });
}

bool HttpFront::has_left(int relay_port) const {
  const std::lock_guard lock{mutex_};
  return std::ranges::find(clients_, relay_port, &Client::relay_port) == clients_.end();
}

void HttpFront::accept_clients() {
  std::array<pollfd, 2> events{
      {{.fd = stop_.descriptor(), .events = POLLIN}, {.fd = listener_.get(), .events = POLLIN}}};
  while (poll(events.data(), events.size(), -1) < 0 || events[0].revents == 0) {
    detail::Fd client = detail::accept_or_pause(listener_);
    if (!client) continue;
    const int yes = 1;
    setsockopt(client.get(), IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
    start_serving(std::move(client));
  }
}

void HttpFront::start_serving(detail::Fd socket) {
  const std::lock_guard lock{mutex_};
  const auto cut = static_cast<std::size_t>(std::ranges::count(clients_, Client::Stage::Cut, &Client::stage));
  if (clients_.size() - cut >= max_connections_) {
    const auto idlest = std::ranges::find(clients_, Client::Stage::Idle, &Client::stage);
    if (idlest == clients_.end()) return;
    idlest->stage = Client::Stage::Cut;
    shutdown(idlest->socket.get(), SHUT_RDWR);
  }
  const auto entry = clients_.insert(clients_.end(), {std::move(socket)});
  try {
    detail::quiet_thread("troupe-http", [this, entry] {
      serve(*entry);
      OPENSSL_thread_stop();  // At this thread's end, the process may be cleaning OpenSSL up already.
      const std::lock_guard ending{mutex_};
      clients_.erase(entry);
      one_ended_.notify_all();
    }).detach();
  } catch (const IoError&) {
    clients_.erase(entry);
  }
}

void HttpFront::serve(Client& client) {
  try {
    const TlsSocket::Deadline deadline = from_now(time_for_headers);
    if (!detail::await_readable(client.socket, deadline)) return;
    if (tls_ && !begins_with_tls(client.socket)) {
      refuse_plain_http(client.socket);
    } else {
      ClientStream stream{client.socket, tls_, deadline};
      const std::string headers = stream.read_headers(deadline);
      if (headers.empty()) return;
      {
        const std::lock_guard lock{mutex_};
        if (client.stage == Client::Stage::Cut) return;
        client.stage = Client::Stage::Asking;
      }
      const auto note_relay_port = [&](int port) {
        const std::lock_guard lock{mutex_};
        client.relay_port = port;
      };
      const detail::Fd server = detail::connect_to(inner_endpoint_);
      note_relay_port(local_port_of(server));
      relay_connection(client.socket, stream, headers, server, [&] { note_relay_port(0); });
      stream.close();
    }
    await_clients_close(client.socket);
  } catch (const Error&) {  // NOLINT(*-empty-catch): it concerns that client alone, which sees the close.
  }
}

}  // namespace troupe::cli
