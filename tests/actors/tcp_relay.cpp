#include "actors/tcp_relay.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <array>

#include "system/socket.hpp"

namespace troupe::testing {

using detail::Fd;

TcpRelay::TcpRelay(const std::string& host, const std::string& target_host)
    : listener_{detail::listen_at(host + ":0")},
      target_{target_host + ":" + std::to_string(port())},
      acceptor_{[this] { accept_callers(); }} {}

TcpRelay::~TcpRelay() {
  stop_.notify();
  acceptor_.join();
}

int TcpRelay::port() const {
  const std::string endpoint = detail::endpoint_of(listener_);
  return std::stoi(endpoint.substr(endpoint.rfind(':') + 1));
}

std::string TcpRelay::seen() {
  const std::lock_guard lock{mutex_};
  return seen_;
}

void TcpRelay::set_fault(Fault fault) {
  const std::lock_guard lock{mutex_};
  fault_ = std::move(fault);
}

void TcpRelay::accept_callers() {
  std::list<std::jthread> carriers;
  std::array<pollfd, 2> events{
      {{.fd = stop_.descriptor(), .events = POLLIN}, {.fd = listener_.get(), .events = POLLIN}}};
  while (poll(events.data(), events.size(), -1) < 0 || events[0].revents == 0) {
    if (events[1].revents == 0) continue;
    carriers.emplace_back(
        [this, caller = Fd{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)}]() mutable {
          carry(Fd{std::move(caller)});
        });
  }
}

void TcpRelay::carry(const Fd& caller) {
  Fd callee;
  try {
    callee = detail::connect_to(target_);
  } catch (const Error&) {
    return;
  }
  std::array<pollfd, 3> events{{{.fd = stop_.descriptor(), .events = POLLIN},
                                {.fd = caller.get(), .events = POLLIN},
                                {.fd = callee.get(), .events = POLLIN}}};
  while (poll(events.data(), events.size(), -1) < 0 || events[0].revents == 0) {
    if (events[1].revents != 0 && !pass_on(From::Caller, caller, callee)) return;
    if (events[2].revents != 0 && !pass_on(From::Callee, callee, caller)) return;
  }
}

bool TcpRelay::pass_on(From side, const Fd& from, const Fd& to) {
  std::string piece(std::size_t{64} << 10U, '\0');
  const ssize_t count = recv(from.get(), piece.data(), piece.size(), 0);
  if (count <= 0) return false;
  piece.resize(count);
  bool goes_on = true;
  {
    const std::lock_guard lock{mutex_};
    seen_ += piece;
    if (fault_) goes_on = fault_(side, piece);
  }
  const bool sent = send(to.get(), piece.data(), piece.size(), MSG_NOSIGNAL) == std::ssize(piece);
  if (!goes_on) {
    const linger at_once{.l_onoff = 1, .l_linger = 0};
    for (const Fd* socket : {&from, &to})
      setsockopt(socket->get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
  }
  return sent && goes_on;
}

}  // namespace troupe::testing
