#pragma once

// TLS with certificates, for the head's HTTP port and its client.

#include "system/posix.hpp"

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct ssl_ctx_st;
struct ssl_st;

namespace troupe::cli {

/// Absolute paths of PEM files.
struct CertificateFiles {
  std::string chain;
  std::string key;
};

/// From --http-cert and --http-key. Throws InvalidArgument if only one is given.
[[nodiscard]] std::optional<CertificateFiles> certificate_files(const std::optional<std::string>& chain,
                                                                const std::optional<std::string>& key);

/// In a URL, it comes before the SHA-256 of the one certificate to trust.
inline constexpr std::string_view pin_marker = "#sha256=";

/// Takes hexadecimal in either case, with or without colons. Throws InvalidArgument.
[[nodiscard]] std::string parse_pin(std::string_view text);

/// A server's certificate, or what a client trusts. Copies share it, and any thread may use them.
class TlsContext {
 public:
  /// Each throws InvalidArgument, naming the file that cannot be used and why.
  static TlsContext for_server(const CertificateFiles& files);
  /// With a `pin` it trusts that certificate alone. With neither, it trusts what the system does.
  static TlsContext for_client(const std::optional<std::string>& ca_file, const std::string& pin);

  /// A server's own, or a client's pin.
  [[nodiscard]] const std::string& certificate_sha256() const { return certificate_sha256_; }

 private:
  friend class TlsSocket;
  TlsContext();

  std::shared_ptr<ssl_ctx_st> context_;
  std::string certificate_sha256_;
};

/// One TLS connection. Its calls block, and throw Disconnected if the socket fails or a deadline passes. They
/// throw IoError for a fault in TLS itself, which a retry would not fix.
class TlsSocket {
 public:
  using Deadline = std::chrono::steady_clock::time_point;

  /// It borrows `socket`.
  TlsSocket(const TlsContext& context, const detail::Fd& socket);

  void accept(Deadline deadline);
  /// Returns once the server has shown a certificate that is trusted for `host`.
  void connect(const std::string& host, Deadline deadline);

  /// Waits for bytes on the socket, and adds them to those that `take_plaintext` decrypts.
  void await_input(Deadline deadline);
  /// Does not block. Nothing once the other end has closed and all that it sent has been taken.
  [[nodiscard]] std::optional<std::string> take_plaintext();
  void write(std::string_view plaintext);
  /// Tells the other end that no more will be written.
  void close();

 private:
  void handshake(Deadline deadline);
  void flush();

  const TlsContext& context_;
  const detail::Fd& socket_;
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> ssl_;
  bool input_ended_ = false;
};

/// Raises no SIGPIPE. Throws Disconnected if the other end has gone, or takes nothing for 10 s.
void send_all(const detail::Fd& socket, std::string_view bytes);
/// Up to 64 KiB, from a socket that is readable. Empty at its end.
[[nodiscard]] std::string receive_some(const detail::Fd& socket);

}  // namespace troupe::cli
