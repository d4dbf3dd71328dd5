#pragma once

#include "tls_socket.hpp"

#include <condition_variable>
#include <list>
#include <mutex>
#include <string>
#include <thread>

namespace troupe::cli {

/// Takes https on a port, and passes each connection's plaintext to an HTTP server on loopback. Debian's
/// CivetWeb cannot do TLS itself, since it looks for functions that OpenSSL 3 no longer has.
class HttpsFront {
 public:
  /// Each has a thread. Further ones are closed.
  static constexpr std::size_t most_connections = 512;

  /// Listens at once. Throws IoError if it cannot, and InvalidArgument if the files cannot be used.
  HttpsFront(const CertificateFiles& certificate, const std::string& endpoint, int inner_port);
  HttpsFront(const HttpsFront&) = delete;
  HttpsFront& operator=(const HttpsFront&) = delete;
  /// Gives the open connections a second to end, and then cuts them.
  ~HttpsFront();

  [[nodiscard]] int port() const;
  [[nodiscard]] const std::string& certificate_sha256() const { return context_.certificate_sha256(); }

 private:
  void accept_clients();
  void start_serving(detail::Fd client);
  void serve(const detail::Fd& client) const;

  TlsContext context_;
  std::string inner_endpoint_;
  detail::Fd listener_;
  detail::Bell stop_;
  std::mutex mutex_;
  std::condition_variable one_ended_;
  std::list<detail::Fd> clients_;
  std::thread acceptor_;
};

}  // namespace troupe::cli
