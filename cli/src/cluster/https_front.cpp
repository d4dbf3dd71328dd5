#include "https_front.hpp"

#include <troupe/runtime/error.hpp>

#include "system/quiet_thread.hpp"

#include <fmt/core.h>
#include <openssl/crypto.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>

namespace troupe::cli {
namespace {

constexpr std::chrono::seconds client_handshake_time{10};
constexpr std::chrono::seconds closing_time{1};

TlsSocket::Deadline from_now(std::chrono::seconds span) { return std::chrono::steady_clock::now() + span; }

detail::Fd listen_for_https(const std::string& endpoint) try {
  return detail::listen_at(endpoint);
} catch (const NotFound& error) {
  throw InvalidArgument{error.what()};
} catch (const Error& error) {
  throw IoError{fmt::format("cannot serve HTTPS (see --bind and --http-port): {}", error.what())};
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

/// Returns whether the client may send more. Even if not, the server's answer is still passed on.
bool pass_on_request(TlsSocket& client, const detail::Fd& server) {
  try {
    for (auto plaintext = client.take_plaintext(); plaintext; plaintext = client.take_plaintext()) {
      if (plaintext->empty()) return true;
      send_all(server, *plaintext);
    }
  } catch (const Disconnected&) {  // NOLINT(*-empty-catch): a server may answer without reading to the end.
  }
  shutdown(server.get(), SHUT_WR);
  return false;
}

/// Returns when the server closes, which it also does to a client that is idle for too long.
void relay_connection(const detail::Fd& socket, TlsSocket& client, const detail::Fd& server) {
  bool client_sends = pass_on_request(client, server);
  while (true) {
    std::array<pollfd, 2> events{
        {{.fd = server.get(), .events = POLLIN}, {.fd = client_sends ? socket.get() : -1, .events = POLLIN}}};
    poll(events.data(), events.size(), -1);
    if (events[0].revents != 0) {
      const std::string answer = receive_some(server);
      if (answer.empty()) return;
      client.write(answer);
    } else if (events[1].revents != 0) {
      client.await_input(from_now(closing_time));
      client_sends = pass_on_request(client, server);
    }
  }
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

HttpsFront::HttpsFront(const CertificateFiles& certificate, const std::string& endpoint, int inner_port)
    : context_{TlsContext::for_server(certificate)},
      inner_endpoint_{fmt::format("127.0.0.1:{}", inner_port)},
      listener_{listen_for_https(endpoint)},
      acceptor_{detail::quiet_thread("troupe-https", [this] { accept_clients(); })} {}

HttpsFront::~HttpsFront() {
  stop_.ring();
  acceptor_.join();
  std::unique_lock lock{mutex_};
  one_ended_.wait_for(lock, closing_time, [this] { return clients_.empty(); });
  for (const detail::Fd& client : clients_) shutdown(client.get(), SHUT_RDWR);
  one_ended_.wait(lock, [this] { return clients_.empty(); });
}

int HttpsFront::port() const {
  const std::string endpoint = detail::endpoint_of(listener_);
  return std::stoi(endpoint.substr(endpoint.rfind(':') + 1));
}

void HttpsFront::accept_clients() {
  std::array<pollfd, 2> events{
      {{.fd = stop_.descriptor(), .events = POLLIN}, {.fd = listener_.get(), .events = POLLIN}}};
  while (poll(events.data(), events.size(), -1) < 0 || events[0].revents == 0) {
    if (detail::Fd client{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
      start_serving(std::move(client));
    } else {
      std::this_thread::sleep_for(std::chrono::milliseconds{10});  // Out of descriptors, perhaps.
    }
  }
}

void HttpsFront::start_serving(detail::Fd client) {
  const std::lock_guard lock{mutex_};
  if (clients_.size() >= most_connections) return;
  const auto entry = clients_.insert(clients_.end(), std::move(client));
  try {
    detail::quiet_thread("troupe-https", [this, entry] {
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

void HttpsFront::serve(const detail::Fd& client) const {
  try {
    const TlsSocket::Deadline deadline = from_now(client_handshake_time);
    if (!detail::await_readable(client, deadline)) return;
    if (begins_with_tls(client)) {
      TlsSocket tls{context_, client};
      tls.accept(deadline);
      relay_connection(client, tls, detail::connect_to(inner_endpoint_));
      tls.close();
    } else {
      refuse_plain_http(client);
    }
    await_clients_close(client);
  } catch (const Error&) {  // NOLINT(*-empty-catch): it concerns that client alone, which sees the close.
  }
}

}  // namespace troupe::cli
