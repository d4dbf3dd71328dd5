#pragma once

#include "tls_socket.hpp"

#include <condition_variable>
#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

namespace troupe::cli {

/// A reverse proxy. It accepts the connections to the HTTP port, and passes each to the server on loopback.
/// It also does the TLS, which Debian's CivetWeb cannot, since it looks for functions that OpenSSL 3 no
/// longer has.
///
/// HTTP-2 (idle is harmless): a connection gets one of the server's few threads only once it has sent a
/// request's headers. Until then, it is the first to go when there are too many.
class HttpFront {
 public:
  /// Listens at once, for https alone if it is given a certificate. Throws IoError if it cannot, and
  /// InvalidArgument if the files cannot be used. Each connection has a thread.
  HttpFront(const std::optional<CertificateFiles>& certificate, const std::string& endpoint, int inner_port,
            std::size_t max_connections);
  HttpFront(const HttpFront&) = delete;
  HttpFront& operator=(const HttpFront&) = delete;
  /// Gives the requests under way a second to end, and then cuts them.
  ~HttpFront();

  /// Whether the client that the server sees at this port has closed its connection. Callable from any
  /// thread.
  [[nodiscard]] bool has_left(int relay_port) const;

 private:
  struct Client {
    enum class Stage : std::uint8_t { Idle, Asking, Cut };

    detail::Fd socket;
    Stage stage = Stage::Idle;
    int relay_port = 0;  ///< Of its connection to the server, until it closes its own.
  };

  void accept_clients();
  void start_serving(detail::Fd socket);
  void serve(Client& client);

  std::optional<TlsContext> tls_;
  std::string inner_endpoint_;
  std::size_t max_connections_;
  detail::Fd listener_;
  detail::EventFd stop_;
  mutable std::mutex mutex_;
  std::condition_variable one_ended_;
  std::list<Client> clients_;
  std::thread acceptor_;
};

}  // namespace troupe::cli
