#include "ping_pong.hpp"

#include <sys/socket.h>

#include <array>
#include <thread>

#include "measure.hpp"
#include "system/posix.hpp"
#include "system/socket.hpp"

namespace troupe::bench {
namespace {

using detail::Fd;
using Ball = std::array<char, 64>;

bool send_ball(const Fd& socket, const Ball& ball) {
  return send(socket.get(), ball.data(), ball.size(), MSG_NOSIGNAL) == std::ssize(ball);
}

bool receive_ball(const Fd& socket, Ball& ball) {
  return recv(socket.get(), ball.data(), ball.size(), MSG_WAITALL) == std::ssize(ball);
}

}  // namespace

double tcp_round_trips_per_second() {
  const Fd listener = detail::listen_at("127.0.0.1:0");
  std::jthread echo;  // It ends when `near` closes.
  const Fd near = detail::connect_to(detail::endpoint_of(listener));
  Fd far = Fd::checked(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC), "cannot accept");
  echo = std::jthread{[far = std::move(far)] {
    Ball ball{};
    while (receive_ball(far, ball) && send_ball(far, ball)) {
    }
  }};
  Ball ball{};
  return rate([&] { require(send_ball(near, ball) && receive_ball(near, ball), "a round trip"); });
}

}  // namespace troupe::bench
