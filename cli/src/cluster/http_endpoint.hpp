#pragma once

#include "http_server.hpp"
#include "tls_socket.hpp"

#include <optional>
#include <string>

namespace troupe::cli {

/// The port and the certificate that each of a daemon's heads serves HTTP with. Clients remember both, so
/// they stay as they were at the start, whatever becomes of the certificate's files.
class HttpEndpoint {
 public:
  /// Throws as HttpServer's constructor does.
  HttpEndpoint(const std::string& host, int port, const std::optional<CertificateFiles>& certificate);

  [[nodiscard]] int port() const { return port_.number; }
  /// Copies that this user's other processes can read while this lives.
  [[nodiscard]] std::optional<CertificateFiles> certificate() const;
  /// Empty without a certificate.
  [[nodiscard]] const std::string& certificate_sha256() const { return certificate_sha256_; }
  /// Such as https://HOST:PORT.
  [[nodiscard]] std::string url(const std::string& host) const;
  /// The same for a HeadClient, which then trusts this certificate whatever names it has.
  [[nodiscard]] std::string pinned_url(const std::string& host) const;

 private:
  HeldPort port_;
  detail::Fd chain_;
  detail::Fd key_;
  std::string certificate_sha256_;
};

}  // namespace troupe::cli
