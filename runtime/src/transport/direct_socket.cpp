#include "transport/direct_socket.hpp"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>

#include "protocol/wire.hpp"
#include "system/socket.hpp"

namespace troupe::detail {

DirectSocket::DirectSocket(Address self, DirectId id, std::string endpoint, const Fd& poller, void* tag)
    : id_{id},
      role_{id.owner == self ? TlsStream::Role::Client : TlsStream::Role::Server},
      endpoint_{std::move(endpoint)},
      poller_{poller},
      tag_{tag} {
  Fd listener = listen_at(endpoint_);
  fcntl(listener.get(), F_SETFL, O_NONBLOCK);
  watch(std::move(listener));
}

DirectSocket::~DirectSocket() {
  if (stage_ == Stage::Listening) unlink(endpoint_.c_str());
  // A forked child may share the socket, so closing it is not enough.
  epoll_ctl(poller_.get(), EPOLL_CTL_DEL, socket_.get(), nullptr);
  shutdown(socket_.get(), SHUT_RDWR);
}

void DirectSocket::watch(Fd socket) {
  if (socket_) control(EPOLL_CTL_DEL, 0);
  socket_ = std::move(socket);
  control(EPOLL_CTL_ADD, EPOLLIN);
}

void DirectSocket::control(int operation, unsigned events) const {
  epoll_event event{.events = events, .data = {.ptr = tag_}};
  if (epoll_ctl(poller_.get(), operation, socket_.get(), &event) != 0) throw_errno("cannot poll a socket");
}

bool DirectSocket::take_from_node() {
  if (stage_ == Stage::Listening) {
    watch(Fd::checked(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC), "cannot accept the node"));
    unlink(endpoint_.c_str());
    stage_ = Stage::AwaitingMemory;
  }
  std::string bytes = wire::encode(DirectHandoff{});
  while (Fd passed = receive_descriptor(socket_, bytes)) {
    const auto note = wire::decode<DirectHandoff>(bytes);
    if (note.id != id_) throw InvalidData{"the node has passed a connection that was given up"};
    if (stage_ == Stage::AwaitingSocket) {
      open(std::move(passed), note);
      return true;
    }
    kept_ = Mapping{passed, sizeof(RetransmitBuffer), Access::ReadWrite};
    stage_ = Stage::AwaitingSocket;
  }
  return false;
}

void DirectSocket::open(Fd socket, const DirectHandoff& note) {
  watch(std::move(socket));
  stage_ = Stage::Open;
  if (!note.encrypted) return;
  tls_.emplace(role_, note.key).send({}, encrypted_);
  write(encrypted_);
}

void DirectSocket::receive(std::span<char> chunk, std::string& into) {
  // NOLINTNEXTLINE(*.BlockInCriticalSection): it does not block.
  const ssize_t count = recv(socket_.get(), chunk.data(), chunk.size(), MSG_DONTWAIT);
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
  if (count <= 0) throw Disconnected{"a direct connection has closed"};
  const std::string_view bytes{chunk.data(), static_cast<std::size_t>(count)};
  if (tls_) {
    tls_->receive(bytes, into, encrypted_);
  } else {
    into += bytes;
  }
}

void DirectSocket::flush(std::string& bytes) {
  try {
    write(tls_ ? encrypted_ : bytes);
    if (!tls_ || bytes.empty() || !encrypted_.empty() || !tls_->is_established()) return;
    tls_->send(bytes, encrypted_);
    bytes.clear();
    write(encrypted_);
  } catch (const Error&) {
    shutdown(socket_.get(), SHUT_RDWR);
  }
}

void DirectSocket::write(std::string& bytes) {
  if (bytes.empty()) return;
  const ssize_t count = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (count < 0 && errno != EAGAIN && errno != EINTR) throw_errno("cannot write to a direct connection");
  if (count > 0) bytes.erase(0, static_cast<std::size_t>(count));
  if (const bool is_full = !bytes.empty(); is_full != full_) {
    full_ = is_full;
    control(EPOLL_CTL_MOD, full_ ? EPOLLIN | EPOLLOUT : EPOLLIN);
  }
}

}  // namespace troupe::detail
