#include "site.hpp"

#include "cluster/files.hpp"
#include "system/posix.hpp"
#include "system/socket.hpp"

#include <openssl/hmac.h>
#include <catch2/catch.hpp>

namespace troupe::cli {
namespace {

/// Says what the first release says to ask for a node id, byte for byte, and returns the head's answer.
std::string join_as_first_release(const std::string& address, const std::string& token) {
  using namespace std::string_literals;
  const Descriptor head{detail::connect_to(address).release()};
  const std::string mark = "Troupe\r\n\1\0\0\0"s;
  const std::string nonce(32, 'n');
  const std::string statement = "\1" + std::string(24, '\0');
  const std::string signed_text = "caller" + nonce + head.read(44).substr(mark.size()) + statement;
  std::string proof(32, '\0');
  HMAC(EVP_sha256(), token.data(), static_cast<int>(token.size()),
       reinterpret_cast<const unsigned char*>(signed_text.data()), signed_text.size(),
       reinterpret_cast<unsigned char*>(proof.data()), nullptr);
  head.write(mark + nonce + "\x19\0\0\0"s + statement + proof, "a handshake");
  return head.read();
}

TEST_CASE("start --require-tls tells a node of the first release, and its own log, why it refuses",
          "[TLS-2]") {
  Site site;
  site.start_head({"--require-tls", "--token-file", site.folder.write("token", "sesame")});
  const std::string why = "--require-tls is set, and the program at 127.0.0.1 was built with";
  CHECK_THAT(join_as_first_release(site.address, "sesame"), Catch::Contains(why));
  CHECK(eventually([&] { return read_file(site.home() / "head/log").find(why) != std::string::npos; }));
}

}  // namespace
}  // namespace troupe::cli
