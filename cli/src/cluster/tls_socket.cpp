#include "tls_socket.hpp"

#include <troupe/runtime/error.hpp>

#include "files.hpp"

#include <arpa/inet.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <cstring>
#include <vector>

namespace troupe::cli {
namespace {

constexpr std::size_t tls_chunk_bytes = std::size_t{64} << 10U;
constexpr std::size_t largest_pem_file = std::size_t{4} << 20U;
constexpr int send_timeout_ms = 10'000;

using Certificate = std::unique_ptr<X509, void (*)(X509*)>;

std::string take_tls_reason() {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "no reason is given";
}

class PemFile {
 public:
  PemFile(std::string_view what, const std::string& path) : name_{fmt::format("{} {}", what, path)} {
    try {
      text_ = Descriptor{path, O_RDONLY}.read(largest_pem_file + 1);
    } catch (const Error& error) {
      throw InvalidArgument{fmt::format("{} cannot be read: {}", name_, error.what())};
    }
    if (text_.size() > largest_pem_file) refuse("is past the limit of 4 MiB");
    reader_.reset(BIO_new_mem_buf(text_.data(), static_cast<int>(text_.size())));
    ERR_clear_error();
  }

  [[noreturn]] void refuse(const std::string& fault) const {
    ERR_clear_error();
    throw InvalidArgument{name_ + " " + fault};
  }

  std::vector<Certificate> certificates() {
    std::vector<Certificate> all;
    while (X509* next = PEM_read_bio_X509(reader_.get(), nullptr, no_passphrase, nullptr))
      all.emplace_back(next, X509_free);
    if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) refuse("holds a damaged certificate");
    if (all.empty()) {
      refuse(
          "holds no certificate; it must be PEM, not DER: ASCII text with LF or CRLF line ends, and a line "
          "-----BEGIN CERTIFICATE-----");
    }
    ERR_clear_error();
    return all;
  }

  std::shared_ptr<EVP_PKEY> key() {
    if (EVP_PKEY* key = PEM_read_bio_PrivateKey(reader_.get(), nullptr, no_passphrase, nullptr))
      return {key, EVP_PKEY_free};
    if (text_.find("ENCRYPTED") != std::string::npos)
      refuse("needs a passphrase; `openssl pkey -in OLD -out NEW` makes a copy without one");
    refuse("holds no private key; it must be PEM, with a line such as -----BEGIN PRIVATE KEY-----");
  }

 private:
  /// OpenSSL would ask at the terminal.
  static int no_passphrase(char* /*into*/, int /*room*/, int /*writing*/, void* /*unused*/) { return -1; }

  std::string name_;
  std::string text_;
  std::unique_ptr<BIO, int (*)(BIO*)> reader_{nullptr, BIO_free};
};

std::string sha256_of(const X509* certificate) {
  std::array<unsigned char, 32> digest{};
  if (certificate == nullptr || X509_digest(certificate, EVP_sha256(), digest.data(), nullptr) != 1)
    return {};
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

}  // namespace

std::optional<CertificateFiles> certificate_files(const std::optional<std::string>& chain,
                                                  const std::optional<std::string>& key) {
  if (!chain && !key) return std::nullopt;
  if (chain.value_or("").empty() || key.value_or("").empty())
    throw InvalidArgument{"give both --http-cert and --http-key; they may name the same file"};
  return CertificateFiles{std::filesystem::absolute(*chain), std::filesystem::absolute(*key)};
}

std::string parse_pin(std::string_view text) {
  std::string pin;
  for (const unsigned char letter : text) {
    if (letter != ':') pin += static_cast<char>(std::tolower(letter));
  }
  if (pin.size() != 64 || pin.find_first_not_of("0123456789abcdef") != std::string::npos)
    throw InvalidArgument{fmt::format("{} has \"{}\"; it must be 64 hexadecimal digits", pin_marker, text)};
  return pin;
}

TlsContext::TlsContext() : context_{SSL_CTX_new(TLS_method()), SSL_CTX_free} {
  if (!context_ || SSL_CTX_set_min_proto_version(context_.get(), TLS1_2_VERSION) != 1)
    throw InternalError{"OpenSSL cannot set up TLS: " + take_tls_reason()};
  SSL_CTX_set_options(context_.get(), SSL_OP_NO_RENEGOTIATION);
}

TlsContext TlsContext::for_server(const CertificateFiles& files) {
  TlsContext server;
  SSL_CTX* context = server.context_.get();
  PemFile chain_file{"--http-cert", files.chain};
  const std::vector<Certificate> chain = chain_file.certificates();
  PemFile key_file{"--http-key", files.key};
  const std::shared_ptr<EVP_PKEY> key = key_file.key();
  if (X509_check_private_key(chain.front().get(), key.get()) != 1)
    key_file.refuse("is not the key of the first certificate in " + files.chain);

  bool usable = SSL_CTX_use_certificate(context, chain.front().get()) == 1 &&
                SSL_CTX_use_PrivateKey(context, key.get()) == 1;
  for (std::size_t i = 1; usable && i < chain.size(); ++i)
    usable = SSL_CTX_add1_chain_cert(context, chain[i].get()) == 1;
  if (!usable) chain_file.refuse("cannot be used: " + take_tls_reason());
  server.certificate_sha256_ = sha256_of(chain.front().get());
  return server;
}

TlsContext TlsContext::for_client(const std::optional<std::string>& ca_file, const std::string& pin) {
  TlsContext client;
  client.certificate_sha256_ = pin;
  X509_STORE* trusted = SSL_CTX_get_cert_store(client.context_.get());
  if (ca_file) {
    for (const Certificate& certificate : PemFile{"the CA file", *ca_file}.certificates())
      X509_STORE_add_cert(trusted, certificate.get());
    X509_STORE_set_flags(trusted,
                         X509_V_FLAG_PARTIAL_CHAIN);  // The file may hold the head's own certificate.
  } else if (pin.empty()) {
    X509_STORE_set_default_paths(trusted);
  }
  if (pin.empty()) SSL_CTX_set_verify(client.context_.get(), SSL_VERIFY_PEER, nullptr);
  return client;
}

TlsSocket::TlsSocket(const TlsContext& context, const detail::Fd& socket)
    : context_{context}, socket_{socket}, ssl_{SSL_new(context.context_.get()), SSL_free} {
  if (!ssl_) throw InternalError{"OpenSSL cannot set up TLS: " + take_tls_reason()};
  // OpenSSL's own writes to a socket would raise SIGPIPE.
  SSL_set_bio(ssl_.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
}

void TlsSocket::accept(Deadline deadline) {
  SSL_set_accept_state(ssl_.get());
  handshake(deadline);
}

void TlsSocket::connect(const std::string& host, Deadline deadline) {
  SSL* ssl = ssl_.get();
  in_addr numeric{};
  const bool named =
      inet_pton(AF_INET, host.c_str(), &numeric) == 1
          ? X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), host.c_str()) == 1
          : SSL_set1_host(ssl, host.c_str()) == 1 && SSL_set_tlsext_host_name(ssl, host.c_str()) == 1;
  if (!named) throw InvalidArgument{"\"" + host + "\" is not a host's name"};
  SSL_set_connect_state(ssl);
  const std::string& pin = context_.certificate_sha256();
  try {
    handshake(deadline);
  } catch (const IoError&) {
    const long verdict = SSL_get_verify_result(ssl);
    if (!pin.empty() || verdict == X509_V_OK) throw;
    throw IoError{
        fmt::format("its certificate is not trusted: {}. --ca-file or TROUPE_CA_FILE names the certificates "
                    "to trust. With "
                    "the head's HOST:PORT as the address, the token vouches for the certificate instead",
                    X509_verify_cert_error_string(verdict))};
  }
  if (!pin.empty() && sha256_of(SSL_get0_peer_certificate(ssl)) != pin)
    throw IoError{"its certificate is not the expected one, whose SHA-256 is " + pin};
}

void TlsSocket::handshake(Deadline deadline) {
  while (true) {
    ERR_clear_error();
    const int outcome = SSL_get_error(ssl_.get(), SSL_do_handshake(ssl_.get()));
    flush();
    if (outcome == SSL_ERROR_NONE) return;
    if (outcome != SSL_ERROR_WANT_READ) {
      throw IoError{ERR_GET_REASON(ERR_peek_error()) == SSL_R_WRONG_VERSION_NUMBER
                        ? "it does not speak TLS; its address may begin with http://"
                        : "the TLS handshake failed: " + take_tls_reason()};
    }
    if (input_ended_) throw Disconnected{"it closed the connection during the TLS handshake"};
    await_input(deadline);
  }
}

void TlsSocket::await_input(Deadline deadline) {
  if (std::chrono::steady_clock::now() > deadline || !detail::await_readable(socket_, deadline))
    throw Disconnected{"it took too long"};
  const std::string bytes = receive_some(socket_);
  input_ended_ = bytes.empty();
  BIO_write(SSL_get_rbio(ssl_.get()), bytes.data(), static_cast<int>(bytes.size()));
}

std::optional<std::string> TlsSocket::take_plaintext() {
  std::string plaintext;
  std::array<char, SSL3_RT_MAX_PLAIN_LENGTH> record{};
  ERR_clear_error();
  int count = 0;
  while ((count = SSL_read(ssl_.get(), record.data(), record.size())) > 0)
    plaintext.append(record.data(), count);
  const int outcome = SSL_get_error(ssl_.get(), count);
  if (outcome != SSL_ERROR_WANT_READ && outcome != SSL_ERROR_ZERO_RETURN)
    throw IoError{"the TLS connection failed: " + take_tls_reason()};
  if (!plaintext.empty()) return plaintext;
  if (outcome == SSL_ERROR_ZERO_RETURN) return std::nullopt;
  if (input_ended_) throw Disconnected{"the connection was cut"};
  return plaintext;
}

void TlsSocket::write(std::string_view plaintext) {
  for (std::size_t done = 0; done < plaintext.size(); done += tls_chunk_bytes) {
    const std::string_view chunk = plaintext.substr(done, tls_chunk_bytes);
    if (SSL_write(ssl_.get(), chunk.data(), static_cast<int>(chunk.size())) <= 0)
      throw IoError{"the TLS connection failed: " + take_tls_reason()};
    flush();
  }
}

void TlsSocket::close() {
  SSL_shutdown(ssl_.get());
  flush();
}

void TlsSocket::flush() {
  BIO* output = SSL_get_wbio(ssl_.get());
  std::string bytes(BIO_ctrl_pending(output), '\0');
  BIO_read(output, bytes.data(), static_cast<int>(bytes.size()));
  send_all(socket_, bytes);
}

void send_all(const detail::Fd& socket, std::string_view bytes) {
  while (!bytes.empty()) {
    pollfd writable{.fd = socket.get(), .events = POLLOUT};
    if (poll(&writable, 1, send_timeout_ms) == 0) throw Disconnected{"it has stopped reading"};
    const ssize_t count = send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (count < 0 && errno != EAGAIN && errno != EINTR) throw Disconnected{std::strerror(errno)};
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

std::string receive_some(const detail::Fd& socket) {
  std::string bytes(tls_chunk_bytes, '\0');
  bytes.resize(std::max<ssize_t>(recv(socket.get(), bytes.data(), bytes.size(), MSG_DONTWAIT), 0));
  return bytes;
}

}  // namespace troupe::cli
