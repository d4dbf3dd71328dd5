// Instrument: cli/src/cluster/https_client.cpp

#include "cluster/https_client.hpp"
#include "support/scratch_folder.hpp"
#include "targets.hpp"

#include <openssl/pem.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <memory>
#include <thread>

namespace troupe::fuzz {
namespace {

constexpr std::chrono::seconds reply_timeout{5};

/// Writes a self-signed certificate, and then its key.
cli::CertificateFiles write_certificate(const std::string& path) {
  const std::unique_ptr<EVP_PKEY, void (*)(EVP_PKEY*)> key{EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"),
                                                           EVP_PKEY_free};
  const std::unique_ptr<X509, void (*)(X509*)> certificate{X509_new(), X509_free};
  const std::unique_ptr<BIO, int (*)(BIO*)> file{BIO_new_file(path.c_str(), "w"), BIO_free};
  X509_gmtime_adj(X509_getm_notBefore(certificate.get()), 0);
  X509_gmtime_adj(X509_getm_notAfter(certificate.get()), 1'000'000);
  X509_set_pubkey(certificate.get(), key.get());
  insist(X509_sign(certificate.get(), key.get(), nullptr) > 0 &&
             PEM_write_bio_X509(file.get(), certificate.get()) == 1 &&
             PEM_write_bio_PrivateKey(file.get(), key.get(), nullptr, nullptr, 0, nullptr, nullptr) == 1,
         "a certificate can be made");
  return {path, path};
}

/// A TLS server on a Unix socket in a scratch folder.
class ReplyServer {
 public:
  ReplyServer() {
    sockaddr_un address{.sun_family = AF_UNIX};
    (host() + ":0").copy(&address.sun_path[0], sizeof address.sun_path - 1);
    insist(bind(listener_.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) == 0 &&
               listen(listener_.get(), 1) == 0,
           "the server can listen");
  }

  /// With the port 0, it names the socket.
  [[nodiscard]] std::string host() const { return folder_ / "server"; }
  [[nodiscard]] const std::string& pin() const { return context_.certificate_sha256(); }

  void send_to_next_client(std::string_view reply) const try {
    const detail::Fd client{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)};
    cli::TlsSocket tls{context_, client};
    tls.accept(std::chrono::steady_clock::now() + reply_timeout);
    tls.write(reply);
    tls.close();
  } catch (const Disconnected&) {  // NOLINT(bugprone-empty-catch): the client has read all that it wants.
  }

 private:
  testing::ScratchFolder folder_;
  cli::TlsContext context_ = cli::TlsContext::for_server(write_certificate(folder_ / "server.pem"));
  detail::Fd listener_{socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
};

}  // namespace

/// What a head, a proxy or Kubernetes's API sends in reply to a request over TLS.
void https(std::string_view input) {
  static const ReplyServer server;
  static const auto client = cli::TlsContext::for_client(std::nullopt, server.pin());
  const std::jthread sender{[input] { server.send_to_next_client(input); }};
  const cli::HttpReply reply = cli::call_over_tls({.host = server.host()}, client, reply_timeout);
  insist(reply.status < 1000 && reply.body.size() < input.size(), "a reply's body lies within what was sent");
}

}  // namespace troupe::fuzz
