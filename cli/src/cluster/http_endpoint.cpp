#include "http_endpoint.hpp"

#include <fmt/core.h>

namespace troupe::cli {

HttpEndpoint::HttpEndpoint(const std::string& host, int port,
                           const std::optional<CertificateFiles>& certificate)
    : port_{hold_http_port(host, port)} {
  if (!certificate) return;
  certificate_sha256_ = TlsContext::for_server(*certificate).certificate_sha256();
  chain_ = detail::shared_memory_with("troupe-certificate", read_file(certificate->chain));
  key_ = detail::shared_memory_with("troupe-key", read_file(certificate->key));
}

std::optional<CertificateFiles> HttpEndpoint::certificate() const {
  if (!chain_) return std::nullopt;
  return CertificateFiles{detail::path_for_others(chain_), detail::path_for_others(key_)};
}

std::string HttpEndpoint::url(const std::string& host) const {
  return fmt::format("{}://{}:{}", chain_ ? "https" : "http", host, port());
}

std::string HttpEndpoint::pinned_url(const std::string& host) const {
  return chain_ ? fmt::format("{}{}{}", url(host), pin_marker, certificate_sha256_) : url(host);
}

}  // namespace troupe::cli
