#include "network/handshake.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <utility>

#include "protocol/wire.hpp"
#include "system/crypto.hpp"
#include "system/socket.hpp"

namespace troupe::detail {
namespace {

// Both sides open with the mark, their version and a nonce, in this form for ever. Then the caller and
// the callee in turn send a 4-byte length, that many bytes, and their proof. The records of TLS may follow.
constexpr std::string_view protocol_mark = "Troupe\r\n";
constexpr std::size_t nonce_bytes = 32;
constexpr std::size_t proof_bytes = 32;
constexpr std::uint32_t longest_statement = 8192;
constexpr std::chrono::seconds handshake_time{3};
constexpr std::size_t record_header_bytes = 5;

class HandshakeSession {
 public:
  HandshakeSession(const Fd& socket, const std::string& token) : socket_{socket}, token_{token} {}

  void open(std::uint32_t version, bool calling) {
    const std::string nonce = random_bytes(nonce_bytes);
    write(std::string{protocol_mark} + wire::encode(version) + nonce);
    if (read(protocol_mark.size()) != protocol_mark)
      throw Disconnected{"it does not speak Troupe's cluster protocol"};
    const auto other_version = wire::decode<std::uint32_t>(read(sizeof version));
    const std::string other_nonce = read(nonce_bytes);
    if (other_version != version) {
      throw Disconnected{
          fmt::format("it speaks protocol version {}, and this program speaks {}; use one release of "
                      "Troupe throughout",
                      other_version, version)};
    }
    nonces_ = calling ? nonce + other_nonce : other_nonce + nonce;
  }

  void write_signed(std::string_view role, const std::string& statement) {
    write(wire::encode(statement) + proof(role, statement));
    statements_ += wire::encode(statement);
  }

  /// Returns nothing if the proof is wrong.
  std::optional<std::string> read_signed(std::string_view role) {
    const auto size = wire::decode<std::uint32_t>(read(sizeof(std::uint32_t)));
    if (size > longest_statement) throw Disconnected{"its handshake is past the size limit"};
    std::string statement = read(size);
    if (!constant_time_equal(read(proof_bytes), proof(role, statement))) return std::nullopt;
    statements_ += wire::encode(statement);
    return statement;
  }

  /// Tells a caller that its proof was wrong. It sends no valid proof, which the caller could use to guess
  /// the token.
  void reject_token() { write(wire::encode(std::string{}) + std::string(proof_bytes, '\0')); }

  /// The key depends on the whole handshake, so it is unique to this connection.
  [[nodiscard]] std::string tls_key() const { return proof("tls key", statements_); }

  /// Reading whole records leaves the frames that follow in the socket.
  [[nodiscard]] std::shared_ptr<TlsStream> start_tls(TlsStream::Role role) const {
    auto tls = std::make_shared<TlsStream>(role, tls_key());
    std::string outgoing;
    tls->send({}, outgoing);
    while (!tls->is_established()) {
      write(std::exchange(outgoing, {}));
      const std::string header = read(record_header_bytes);
      const std::size_t size =
          (static_cast<std::uint8_t>(header[3]) * 256U) + static_cast<std::uint8_t>(header[4]);
      if (size > longest_statement) throw Disconnected{"its handshake is past the size limit"};
      std::string no_plaintext;
      tls->receive(header + read(size), no_plaintext, outgoing);
    }
    write(outgoing);
    return tls;
  }

 private:
  [[nodiscard]] std::string proof(std::string_view role, const std::string& statement) const {
    return hmac_sha256(token_, std::string{role} + nonces_ + statement);
  }

  /// What is written is far smaller than a socket's buffer. A failure shows in the next read.
  void write(const std::string& bytes) const {
    ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
  }

  [[nodiscard]] std::string read(std::size_t count) const {
    std::string bytes(count, '\0');
    for (std::size_t done = 0; done < count;) {
      const auto left =
          std::chrono::ceil<std::chrono::milliseconds>(deadline_ - std::chrono::steady_clock::now());
      pollfd readable{.fd = socket_.get(), .events = POLLIN};
      if (left.count() <= 0 || poll(&readable, 1, static_cast<int>(left.count())) == 0) {
        throw Disconnected{
            fmt::format("it did not finish the handshake within {} s", handshake_time.count())};
      }
      const ssize_t got = recv(socket_.get(), &bytes[done], count - done, MSG_DONTWAIT);
      if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
        throw Disconnected{"it closed the connection"};
      done += got > 0 ? static_cast<std::size_t>(got) : 0;
    }
    return bytes;
  }

  const Fd& socket_;
  const std::string& token_;
  std::string nonces_;
  std::string statements_;
  Time deadline_ = std::chrono::steady_clock::now() + handshake_time;
};

/// Sets `wants_tls` in the encoded capabilities of a side that speaks TLS, if `socket` may lead off this
/// machine.
void want_tls_if_remote(std::string& encoded, const Fd& socket) {
  Capabilities capabilities = Capabilities::parse(encoded);
  if (!capabilities.speaks_tls || is_local(socket)) return;
  capabilities.wants_tls = true;
  encoded = capabilities.text();
}

bool is_encrypted(Purpose purpose, const HandshakeRequest& caller, const HandshakeResponse& callee) {
  return caller.purpose == purpose &&
         agree_on_tls(Capabilities::parse(caller.socket), capabilities_in(callee));
}

}  // namespace

ClientHandshake dial_and_handshake(const std::string& endpoint, const std::string& token,
                                   const HandshakeRequest& request, std::uint32_t version) {
  ClientHandshake handshake;
  try {
    handshake.socket = connect_to(endpoint);
  } catch (const InvalidArgument&) {
    throw;
  } catch (const ConnectionRefused& error) {
    throw NotListening{error.what()};
  } catch (const Error& error) {
    throw Disconnected{error.what()};
  }
  const std::string cannot_join = "cannot join the cluster at " + endpoint + ": ";
  try {
    HandshakeSession session{handshake.socket, token};
    session.open(version, true);
    HandshakeRequest said = request;
    if (carries_frames(said.purpose)) want_tls_if_remote(said.socket, handshake.socket);
    session.write_signed("caller", wire::encode(said));
    const std::optional<std::string> answer = session.read_signed("callee");
    if (!answer) throw ConnectionRejected{"the token is wrong"};
    handshake.response = wire::decode<HandshakeResponse>(*answer);
    if (!handshake.response.refusal.empty()) throw ConnectionRejected{handshake.response.refusal};
    if (is_encrypted(Purpose::Direct, said, handshake.response)) handshake.direct_key = session.tls_key();
    if (is_encrypted(Purpose::Link, said, handshake.response))
      handshake.tls = session.start_tls(TlsStream::Role::Client);
  } catch (const ConnectionRejected& error) {
    throw ConnectionRejected{cannot_join + error.what()};
  } catch (const Error& error) {
    throw Disconnected{cannot_join + error.what()};
  }
  return handshake;
}

ServerHandshake accept_handshake(const Fd& socket, const std::string& token,
                                 const std::function<HandshakeResponse(const HandshakeRequest&)>& decide) {
  HandshakeSession session{socket, token};
  session.open(protocol_version, false);
  const std::optional<std::string> statement = session.read_signed("caller");
  if (!statement) {
    session.reject_token();
    throw Disconnected{"the caller's token is wrong"};
  }
  ServerHandshake admitted{wire::decode<HandshakeRequest>(*statement)};
  HandshakeResponse response = decide(admitted.caller);
  if (carries_frames(admitted.caller.purpose) && !response.sockets.empty())
    want_tls_if_remote(response.sockets.front(), socket);
  session.write_signed("callee", wire::encode(response));
  if (!response.refusal.empty()) throw Disconnected{response.refusal};
  if (is_encrypted(Purpose::Direct, admitted.caller, response)) admitted.direct_key = session.tls_key();
  if (is_encrypted(Purpose::Link, admitted.caller, response))
    admitted.tls = session.start_tls(TlsStream::Role::Server);
  return admitted;
}

std::string machine_identity() {
  std::string identity;
  std::getline(std::ifstream{"/proc/sys/kernel/random/boot_id"}, identity);
  for (const char* space : {"/proc/self/ns/pid", "/proc/self/ns/mnt", "/proc/self/ns/net"}) {
    std::error_code unsupported;
    identity += " " + std::filesystem::read_symlink(space, unsupported).string();
  }
  return identity + " " + std::to_string(geteuid());
}

}  // namespace troupe::detail
