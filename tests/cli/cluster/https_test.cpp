#include "site.hpp"

#include "cluster/files.hpp"
#include "cluster/https_client.hpp"
#include "system/socket.hpp"

#include <fmt/core.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <sys/socket.h>
#include <catch2/catch.hpp>

#include <future>

namespace troupe::cli {
namespace {

/// A key and its certificate, in NAME.key and NAME.pem.
struct TestIdentity {
  /// Without an issuer it signs itself. Without a host it is a CA.
  TestIdentity(const Site& site, const std::string& name, const char* host = nullptr,
               const TestIdentity* issuer = nullptr)
      : files{site.folder / (name + ".pem"), site.folder / (name + ".key")} {
    if (issuer == nullptr) issuer = this;
    X509* made = certificate.get();
    X509_set_version(made, X509_VERSION_3);
    X509_gmtime_adj(X509_getm_notBefore(made), -3600);
    X509_gmtime_adj(X509_getm_notAfter(made), 86400);
    X509_set_pubkey(made, key.get());
    X509_NAME_add_entry_by_txt(X509_get_subject_name(made), "O", MBSTRING_ASC,
                               reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1, 0);
    X509_set_issuer_name(made, X509_get_subject_name(issuer->certificate.get()));
    X509_EXTENSION* use =
        host != nullptr ? X509V3_EXT_conf_nid(nullptr, nullptr, NID_subject_alt_name, host)
                        : X509V3_EXT_conf_nid(nullptr, nullptr, NID_basic_constraints, "critical,CA:TRUE");
    X509_add_ext(made, use, -1);
    X509_EXTENSION_free(use);
    REQUIRE(X509_sign(made, issuer->key.get(), EVP_sha256()) > 0);
    PEM_write_bio_X509(writer(files.chain).get(), made);
    PEM_write_bio_PrivateKey(writer(files.key).get(), key.get(), nullptr, nullptr, 0, nullptr, nullptr);
  }

  static std::shared_ptr<BIO> writer(const std::string& path) {
    return {BIO_new_file(path.c_str(), "w"), BIO_free};
  }

  CertificateFiles files;
  std::shared_ptr<EVP_PKEY> key{EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), EVP_PKEY_free};
  std::shared_ptr<X509> certificate{X509_new(), X509_free};
};

void check_failure(const Ran& ran, int status, const std::string& cause) {
  CHECK(ran.status == status);
  CHECK_THAT(ran.errors, Catch::Contains(cause));
}

TEST_CASE("a head with a certificate serves https alone, to clients that trust it") {
  Site site;
  const TestIdentity root{site, "root"};
  const TestIdentity middle{site, "middle", nullptr, &root};
  const TestIdentity head{site, "head", "DNS:localhost", &middle};
  const TestIdentity stranger{site, "stranger"};
  const Path chain =
      site.folder.write("chain.pem", read_file(head.files.chain) + read_file(middle.files.chain));
  site.start_head({"--http-cert", chain, "--http-key", head.files.key, "--require-tls"});

  std::string noise = random_hex(200);
  while (noise.size() < 2'000'000) noise += sha256_hex(noise.substr(noise.size() - 100));
  site.folder.write("work/noise", noise);
  CHECK((site.troupe({"job", "submit", "--working-dir", site.folder / "work", "--", "cat", "noise"}).output ==
         noise));

  const Site other;
  other.join(site);
  CHECK(other.json({"status"})["nodes"].size() == 2);
  const std::string url = "https://localhost:" + site.http_port;
  const auto status = [&](const std::string& address, const std::string& ca_file) {
    return other.troupe({"status", "--address", address, "--ca-file", ca_file});
  };
  CHECK(status(url, root.files.chain).status == 0);
  CHECK(status(url, head.files.chain).status == 0);
  CHECK(other.troupe({"status", "--address", url}, {{"TROUPE_CA_FILE", root.files.chain}}).status == 0);
  check_failure(other.troupe({"status", "--address", url}), 1, "its certificate is not trusted");
  check_failure(status(url, stranger.files.chain), 1, "its certificate is not trusted");
  check_failure(status("https://127.0.0.1:" + site.http_port, root.files.chain), 1, "IP address mismatch");
  const std::string wrong_pin = url + "#sha256=" + std::string(64, 'A');
  check_failure(other.troupe({"status", "--address", wrong_pin}), 1, "not the expected one");
  check_failure(status(wrong_pin, root.files.chain), 2, "--ca-file has no use");
  check_failure(site.troupe({"status", "--ca-file", root.files.chain}), 2, "--ca-file has no use");
  check_failure(status(url + "#sha256=", root.files.chain), 2, "64 hexadecimal digits");
  check_failure(status(url, root.files.key), 2, "holds no certificate");
  check_failure(
      other.troupe({"status", "--address", url, "--ca-file", root.files.chain}, {{"TROUPE_TOKEN", "wrong"}}),
      1, "token");
  check_failure(other.troupe({"status", "--address", "http://127.0.0.1:" + site.http_port}), 2,
                "takes only https");

  const Descriptor silent = site.send("\x16");
  CHECK_THAT(site.troupe({"stop"}).errors, Catch::StartsWith("Stopped"));
}

TEST_CASE("a restarted head keeps its certificate, although the files have been replaced") {
  Site site;
  const TestIdentity first{site, "head", "IP:127.0.0.1"};
  const Path trusted = site.folder.write("trusted.pem", read_file(first.files.chain));
  site.start_head({"--http-cert", first.files.chain, "--http-key", first.files.key, "--require-tls"});
  site.join(site, {"--label", "place=far"});
  const std::string script = "echo 1;" + await_file(site.folder / "go") + "echo 2";
  const Background follower{site, {"job", "submit", "--label", "place=far", "--", "sh", "-c", script}};
  REQUIRE(eventually([&] { return follower.output() == "1\n"; }));

  const TestIdentity renewed{site, "head", "IP:127.0.0.1"};
  site.kill_head_process();
  site.folder.write("go", "");
  const Ran followed = follower.finish();
  CHECK(followed.status == 0);
  CHECK(followed.output == "1\n2\n");
  CHECK(site.troupe({"status", "--address", "https://127.0.0.1:" + site.http_port, "--ca-file", trusted})
            .status == 0);
}

TEST_CASE("a client that is told to use TLS never goes without") {
  Site site;
  const TestIdentity root{site, "root"};
  site.start_head();
  check_failure(site.troupe({"status", "--address", "https://127.0.0.1:" + site.http_port}), 1, "TLS");
  check_failure(site.troupe({"status", "--ca-file", root.files.chain}), 2, "without TLS");
}

TEST_CASE("certificate files that cannot be used are refused with their fault") {
  Site site;
  const TestIdentity one{site, "one", "IP:127.0.0.1"};
  const TestIdentity two{site, "two", "IP:127.0.0.1"};
  const auto start = [&](const std::string& chain, const std::string& key) {
    return site.troupe(
        {"start", "--head", "--port", "0", "--http-port", "0", "--http-cert", chain, "--http-key", key});
  };
  const std::string locked = site.folder / "locked.key";
  std::string passphrase = "sesame";
  PEM_write_bio_PrivateKey(TestIdentity::writer(locked).get(), one.key.get(), EVP_aes_128_cbc(), nullptr, 0,
                           nullptr, passphrase.data());
  const std::string pem = read_file(one.files.chain);

  check_failure(start(one.files.chain, two.files.key), 2, "two.key is not the key of the first certificate");
  check_failure(start(one.files.key, one.files.chain), 2, "one.key holds no certificate");
  check_failure(start(one.files.chain, one.files.chain), 2, "one.pem holds no private key");
  check_failure(start(one.files.chain, locked), 2, "needs a passphrase");
  check_failure(start(site.folder / "absent", one.files.key), 2, "absent cannot be read");
  check_failure(start(site.folder.write("empty.pem", ""), one.files.key), 2,
                "empty.pem holds no certificate");
  check_failure(start(site.folder.write("cut.pem", pem + pem.substr(0, 200)), one.files.key), 2, "damaged");
  check_failure(site.troupe({"start", "--head", "--http-cert", one.files.chain}), 2, "give both");
  check_failure(site.troupe({"start", "--address", "127.0.0.1:1", "--http-key", one.files.key}), 2,
                "need --head");

  const Path both = site.folder.write("both.pem", "\xEF\xBB\xBF" + read_file(one.files.key) + pem);
  site.start_head({"--http-cert", both, "--http-key", both});
  CHECK(site.troupe(
                {"status", "--address", "https://127.0.0.1:" + site.http_port, "--ca-file", one.files.chain})
            .status == 0);
}

TEST_CASE("the https client reads a proxy's answers, and notices one that is cut short") {
  const Site site;
  const TlsContext server = TlsContext::for_server(TestIdentity{site, "proxy", "IP:127.0.0.1"}.files);
  const detail::Fd listener = detail::listen_at("127.0.0.1:0");
  const std::string endpoint = detail::endpoint_of(listener);
  const auto body_of = [&](const std::string& answer, bool closes_cleanly = true) {
    [[maybe_unused]] const auto answering = std::async(std::launch::async, [&] {
      const detail::Fd socket{accept(listener.get(), nullptr, nullptr)};
      TlsSocket tls{server, socket};
      const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes{1};
      tls.accept(deadline);
      while (tls.take_plaintext().value().empty()) tls.await_input(deadline);
      tls.write(answer);
      if (closes_cleanly) tls.close();
    });
    const HttpCall call{"127.0.0.1", std::stoi(endpoint.substr(endpoint.rfind(':') + 1)), "it",
                        "GET / HTTP/1.1\r\n\r\n"};
    return call_over_tls(call, TlsContext::for_client({}, server.certificate_sha256()),
                         std::chrono::minutes{1})
        .body;
  };
  const std::string ok = "HTTP/1.1 200 OK\r\n";
  CHECK(body_of(ok + "transfer-encoding: chunked\r\n\r\n2\r\nab\r\nA;x=y\r\n0123456789\r\n0\r\n\r\n") ==
        "ab0123456789");
  CHECK(body_of(ok + "content-length:2\r\n\r\nab", false) == "ab");
  CHECK(body_of(ok + "\r\nab") == "ab");
  CHECK_THROWS_AS(body_of(ok + "\r\nab", false), Disconnected);
  CHECK_THROWS_AS(body_of(ok + "Content-Length: 3\r\n\r\nab"), Disconnected);
  CHECK_THROWS_WITH(body_of("220 mail\r\n"), Catch::Contains("not HTTP"));

  std::string headers;
  for (int count = 0; count < 100; ++count) headers += "Same-Name: a\r\n";
  CHECK(body_of(ok + headers + "\r\nab") == "ab");
  CHECK_THROWS_WITH(body_of(ok + headers + "Same-Name: a\r\n\r\n", false),
                    Catch::Contains("more than 100 headers"));
  const std::string longest = "Name: " + std::string(16384 - 6, 'x');
  CHECK(body_of(ok + longest + "\r\n\r\nab") == "ab");
  CHECK_THROWS_WITH(body_of(ok + longest + "x\r\n\r\n", false), Catch::Contains("16 KiB"));
}

}  // namespace
}  // namespace troupe::cli
