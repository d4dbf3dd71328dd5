#pragma once

#include "head_retry_policy.hpp"
#include "https_client.hpp"
#include "options.hpp"

#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace troupe::cli {

/// Calls a head's HTTP API.
class HeadClient {
 public:
  /// `address` is the head's HOST:PORT, or http://HOST:PORT or https://HOST:PORT for its HTTP port. The last
  /// may end in #sha256=HEX, and then only that certificate is trusted. Otherwise those that `ca_file` has
  /// signed are, or without it those that the system trusts.
  HeadClient(const std::string& address, std::string token, std::shared_ptr<HeadRetryPolicy> retry_policy,
             const std::optional<std::string>& ca_file = {});

  [[nodiscard]] bool is_encrypted() const { return tls_.has_value(); }
  /// Whether it trusts one certificate by its fingerprint, and no CA.
  [[nodiscard]] bool is_pinned() const { return tls_ && !tls_->certificate_sha256().empty(); }

  /// Throws the head's message unless it answers 200: as NotFound for 404, and InvalidArgument for a request
  /// that it refuses. Throws IoError if its certificate is not trusted. Sends the request again for as long
  /// as its retry policy allows, and then throws Disconnected.
  HttpReply call(std::string_view method, const std::string& path, std::string_view body = {}) const;
  [[nodiscard]] std::string get(const std::string& path) const { return call("GET", path).body; }

 private:
  [[nodiscard]] HttpReply call_once(std::string_view method, const std::string& path,
                                    std::string_view body) const;

  std::shared_ptr<HeadRetryPolicy> retry_policy_;
  std::string host_;
  int port_ = 0;
  std::string token_;
  std::optional<TlsContext> tls_;
};

/// The options by which a command finds its head.
class HeadFlags {
 public:
  explicit HeadFlags(Options& parser);
  HeadFlags(const HeadFlags&) = delete;
  HeadFlags& operator=(const HeadFlags&) = delete;
  ~HeadFlags() = default;

  [[nodiscard]] HeadClient connect(WhenStalled when_stalled = WhenStalled::Fail) const;

 private:
  std::optional<std::string> address_;
  std::optional<std::string> token_file_;
  std::optional<std::string> ca_file_;
};

/// `text` as one part of a URL's path.
[[nodiscard]] std::string url_part(const std::string& text);

}  // namespace troupe::cli
