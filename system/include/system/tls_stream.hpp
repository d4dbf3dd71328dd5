#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace troupe::detail {

/// One end of a TLS 1.3 connection, without its socket. The two ends prove to each other that they have the
/// same key, so there are no certificates. An ephemeral key exchange keeps recorded traffic private even if
/// that key leaks later.
///
/// Each call appends to `outgoing` the bytes that must go to the other end, in order. Between calls the
/// stream holds no buffer, except for a record that has arrived in part. A process sets OpenSSL up when it
/// makes its first stream. Late in `exit`, every call throws Disconnected. For one thread at a time.
///
/// TLS-1 (authentic): `receive` yields only what the other end has sent, in order. A stream that is cut short
/// just stops, so the messages inside must mark their own ends.
class TlsStream {
 public:
  enum class Role : bool { Client, Server };

  /// Well within the 2^24.5 full records that RFC 8446 allows for one AES-GCM key.
  static constexpr std::uint64_t default_records_per_key = std::uint64_t{1} << 22U;

  /// `key` is a secret of any length. It does not say who the other end is, so derive one for each
  /// connection. Throws InvalidArgument if it is empty.
  TlsStream(Role role, std::string_view key, std::uint64_t records_per_key = default_records_per_key);
  TlsStream(TlsStream&& other) noexcept;
  TlsStream& operator=(TlsStream&& other) noexcept;
  ~TlsStream();

  /// Whether the other end has proved that it has the key.
  [[nodiscard]] bool is_established() const;

  /// A client's first call begins the handshake, even with no plaintext. Until the stream is established,
  /// plaintext is kept, and then `receive` sends it.
  void send(std::string_view plaintext, std::string& outgoing);

  /// Takes any chunk of what the other end has sent, and appends what it completes to `plaintext`. Throws
  /// InvalidData if the other end has another key, has closed the stream, or if bytes were altered. From then
  /// on both calls throw.
  void receive(std::string_view incoming, std::string& plaintext, std::string& outgoing);

 private:
  class Engine;
  std::unique_ptr<Engine> engine_;
};

}  // namespace troupe::detail
