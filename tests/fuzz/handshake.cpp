// Instrument: actors/src/network/*.cpp
// Instrument: system/src/{posix,tls_stream}.cpp

// The first byte chooses the side under test, and whether the other side has the token. With the token, the
// rest of the input is its statement; without, the rest is all that it sends. With the token and the bit
// 4, it asks for an encrypted link, and the rest is what it sends in place of TLS. With the bit 8, the rest
// says what is sent over a TLS stream, and what is done to its records on the way.

#include "network/handshake.hpp"

#include "protocol/wire.hpp"
#include "support/scratch_folder.hpp"
#include "system/crypto.hpp"
#include "system/socket.hpp"
#include "targets.hpp"

#include <sys/socket.h>

#include <array>
#include <thread>

namespace troupe::fuzz {
namespace {

using detail::Fd;

constexpr const char* cluster_token = "a token";
constexpr const char* own_capabilities = " resume tls ";

struct Counterpart {
  bool calls = false;
  bool has_token = false;
  bool asks_for_tls = false;
  std::string_view bytes;

  [[nodiscard]] std::string statement() const {
    if (!asks_for_tls) return std::string{bytes};
    const std::string capabilities = " resume tls encrypt ";
    return calls ? detail::wire::encode(
                       detail::HandshakeRequest{.purpose = detail::Purpose::Link, .socket = capabilities})
                 : detail::wire::encode(detail::HandshakeResponse{.sockets = {capabilities}});
  }

  void speak(const Fd& socket) const {
    const std::string mark = "Troupe\r\n" + detail::wire::encode(detail::protocol_version);
    const std::string own_nonce(32, 'n');
    std::string speech{bytes};
    if (has_token) {
      std::string opening(mark.size() + own_nonce.size(), '\0');
      recv(socket.get(), opening.data(), opening.size(), MSG_WAITALL);
      const std::string nonce = opening.substr(mark.size());
      const std::string role = calls ? "caller" + own_nonce + nonce : "callee" + nonce + own_nonce;
      speech = mark + own_nonce + detail::wire::encode(statement()) +
               detail::hmac_sha256(cluster_token, role + statement());
      if (asks_for_tls) speech += bytes;
    }
    send(socket.get(), speech.data(), speech.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    shutdown(socket.get(), SHUT_WR);
  }
};

void check_link(const std::shared_ptr<detail::TlsStream>& tls, const detail::Capabilities& capabilities) {
  insist(!tls, "only a side that has the key gets through TLS");
  insist(!capabilities.speaks_tls || !capabilities.wants_tls,
         "a side that wants TLS gets no link without it");
  insist(detail::Capabilities::parse(capabilities.text()).text() == capabilities.text(),
         "offers survive being passed on");
}

void be_called(const Counterpart& caller) {
  std::array<int, 2> ends{};
  insist(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0, "there are sockets");
  const Fd near{ends[0]};
  const Fd far{ends[1]};
  const std::jthread other{[&] { caller.speak(far); }};
  const detail::ServerHandshake admitted =
      detail::accept_handshake(near, cluster_token, [&](const detail::HandshakeRequest& /*said*/) {
        insist(caller.has_token, "only a caller with the token is heard");
        return detail::HandshakeResponse{.sockets = {own_capabilities}};
      });
  if (admitted.caller.purpose == detail::Purpose::Link)
    check_link(admitted.tls, detail::Capabilities::parse(admitted.caller.socket));
}

void call(const Counterpart& callee) {
  static const testing::ScratchFolder folder;
  static const Fd listener = detail::listen_at(folder / "socket");
  Fd far;
  const std::jthread other{[&] {
    far = Fd{accept(listener.get(), nullptr, nullptr)};
    callee.speak(far);
  }};
  const detail::ClientHandshake link = detail::dial_and_handshake(
      folder / "socket", cluster_token, {.purpose = detail::Purpose::Link, .socket = own_capabilities});
  insist(callee.has_token, "only a callee with the token is believed");
  check_link(link.tls, detail::capabilities_in(link.response));
}

/// Each step is three bytes: an action and a number.
void disturb_records(std::string_view steps) {
  detail::TlsStream sender{detail::TlsStream::Role::Client, cluster_token, 3};
  detail::TlsStream receiver{detail::TlsStream::Role::Server, cluster_token};
  std::string sent;
  std::string on_the_way;
  std::string received;
  const auto deliver = [&](std::size_t count) {
    const std::string piece = on_the_way.substr(0, count);
    on_the_way.erase(0, count);
    std::string answer;
    std::string none;
    receiver.receive(piece, received, answer);
    insist(sent.starts_with(received), "only what was sent arrives, in order");
    sender.receive(answer, none, on_the_way);
  };
  bool disturbed = false;
  for (; steps.size() >= 3; steps.remove_prefix(3)) {
    const std::size_t number = detail::wire::decode<std::uint16_t>(steps.substr(1, 2));
    const unsigned action = static_cast<unsigned char>(steps[0]) % 5U;
    if (action == 0) {
      const std::string more(number, static_cast<char>(steps.size()));
      sent += more;
      sender.send(more, on_the_way);
    } else if (action == 1) {
      deliver(number);
    } else if (number < on_the_way.size()) {
      disturbed = true;
      if (action == 2) on_the_way[number] ^= steps[0];
      if (action == 3) on_the_way.erase(0, number);
      if (action == 4) on_the_way.insert(0, on_the_way.substr(0, number));
    }
  }
  while (!on_the_way.empty()) deliver(on_the_way.size());
  insist(disturbed || received == sent, "all arrives if nothing is disturbed");
}

}  // namespace

void handshake(std::string_view input) {
  if (input.empty()) return;
  if ((input[0] & 8) != 0) {
    disturb_records(input.substr(1));
    return;
  }
  const Counterpart other{.calls = (input[0] & 1) != 0,
                          .has_token = (input[0] & 2) != 0,
                          .asks_for_tls = (input[0] & 4) != 0,
                          .bytes = input.substr(1)};
  (other.calls ? be_called : call)(other);
}

}  // namespace troupe::fuzz
