// The first byte chooses the side under test, and whether the other side has the token. With the token, the
// rest of the input is its statement; without, the rest is all that it sends.

#include "network/handshake.hpp"

#include "network/digest.hpp"
#include "protocol/wire.hpp"
#include "support/scratch_folder.hpp"
#include "targets.hpp"

#include <sys/socket.h>

#include <array>
#include <thread>

namespace troupe::fuzz {
namespace {

using detail::Fd;

constexpr const char* cluster_token = "a token";

struct Counterpart {
  bool calls = false;
  bool has_token = false;
  std::string_view bytes;

  void speak(const Fd& socket) const {
    const std::string mark = "Troupe\r\n" + detail::wire::encode(detail::protocol_version);
    const std::string own_nonce(32, 'n');
    std::string speech{bytes};
    if (has_token) {
      std::string opening(mark.size() + own_nonce.size(), '\0');
      recv(socket.get(), opening.data(), opening.size(), MSG_WAITALL);
      const std::string nonce = opening.substr(mark.size());
      const std::string role = calls ? "caller" + own_nonce + nonce : "callee" + nonce + own_nonce;
      speech =
          mark + own_nonce + detail::wire::encode(speech) + detail::hmac_sha256(cluster_token, role + speech);
    }
    send(socket.get(), speech.data(), speech.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    shutdown(socket.get(), SHUT_WR);
  }
};

void be_called(const Counterpart& caller) {
  std::array<int, 2> ends{};
  insist(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0, "there are sockets");
  const Fd near{ends[0]};
  const Fd far{ends[1]};
  const std::jthread other{[&] { caller.speak(far); }};
  detail::receive_introduction(near, cluster_token, [&](const detail::Introduction& /*said*/) {
    insist(caller.has_token, "only a caller with the token is heard");
    return detail::Reception{};
  });
}

void call(const Counterpart& callee) {
  static const testing::ScratchFolder folder;
  static const Fd listener = detail::listen_at(folder / "socket");
  Fd far;
  const std::jthread other{[&] {
    far = Fd{accept(listener.get(), nullptr, nullptr)};
    callee.speak(far);
  }};
  detail::introduce(folder / "socket", cluster_token, {});
  insist(callee.has_token, "only a callee with the token is believed");
}

}  // namespace

void handshake(std::string_view input) {
  if (input.empty()) return;
  const Counterpart other{
      .calls = (input[0] & 1) != 0, .has_token = (input[0] & 2) != 0, .bytes = input.substr(1)};
  (other.calls ? be_called : call)(other);
}

}  // namespace troupe::fuzz
