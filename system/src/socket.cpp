#include "system/socket.hpp"

#include <troupe/runtime/error.hpp>

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <charconv>
#include <cstdint>
#include <cstring>

namespace troupe::detail {
namespace {

struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;

  sockaddr* generic() { return reinterpret_cast<sockaddr*>(&storage); }
  sockaddr_un& local() { return *reinterpret_cast<sockaddr_un*>(&storage); }
  sockaddr_in& internet() { return *reinterpret_cast<sockaddr_in*>(&storage); }
};

SocketAddress parse_endpoint(const std::string& endpoint) {
  SocketAddress address;
  if (endpoint.starts_with('/')) {
    sockaddr_un& local = address.local();
    if (endpoint.size() >= sizeof local.sun_path)
      throw InvalidArgument{"a socket's path is too long: " + endpoint};
    local.sun_family = AF_UNIX;
    endpoint.copy(local.sun_path, endpoint.size());
    address.size = sizeof local;
    return address;
  }
  const std::size_t colon = endpoint.rfind(':');
  std::uint16_t port = 0;
  const char* end = endpoint.data() + endpoint.size();
  if (colon == std::string::npos || colon == 0 ||
      std::from_chars(&endpoint[colon + 1], end, port) != std::from_chars_result{end, {}}) {
    throw InvalidArgument{"'" + endpoint + "' is not HOST:PORT, with a port up to 65535"};
  }
  const addrinfo wanted{.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(endpoint.substr(0, colon).c_str(), nullptr, &wanted, &found);
      error != 0) {
    throw NotFound{"cannot find an IPv4 address for " + endpoint + ": " + gai_strerror(error)};
  }
  address.size = found->ai_addrlen;
  std::memcpy(&address.storage, found->ai_addr, address.size);
  freeaddrinfo(found);
  address.internet().sin_port = htons(port);
  return address;
}

SocketAddress peer_address(const Fd& socket) {
  SocketAddress address;
  if (getpeername(socket.get(), address.generic(), &address.size) != 0)
    throw_errno("cannot name a socket's other end");
  return address;
}

Fd socket_for(const SocketAddress& address) {
  Fd made =
      Fd::checked(socket(address.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0), "cannot make a socket");
  if (address.storage.ss_family == AF_INET) {
    // Accepted sockets inherit these. A link whose bytes go unanswered fails, rather than hanging.
    const int on = 1;
    const unsigned unanswered_ms = 15'000;
    setsockopt(made.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    setsockopt(made.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(made.get(), IPPROTO_TCP, TCP_USER_TIMEOUT, &unanswered_ms, sizeof unanswered_ms);
    // A heartbeat cannot overtake bytes that the kernel has queued, so keep that queue short.
    const unsigned max_unsent = 256U << 10U;
    setsockopt(made.get(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &max_unsent, sizeof max_unsent);
  }
  return made;
}

/// A message that carries one descriptor beside its bytes.
struct DescriptorMessage {
  DescriptorMessage(char* bytes, std::size_t size) : data{bytes, size} {
    header.msg_iov = &data;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }
  iovec data;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
};

}  // namespace

Fd listen_at(const std::string& endpoint) {
  SocketAddress address = parse_endpoint(endpoint);
  Fd listener = socket_for(address);
  if (bind(listener.get(), address.generic(), address.size) != 0 || listen(listener.get(), SOMAXCONN) != 0) {
    throw_errno("cannot listen at " + endpoint);
  }
  return listener;
}

Fd accept_or_pause(const Fd& listener) {
  Fd socket{accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC)};
  if (!socket) poll(nullptr, 0, 10);
  return socket;
}

std::array<Fd, 2> socket_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw_errno("cannot make a socket");
  return {Fd{ends[0]}, Fd{ends[1]}};
}

Fd connect_to(const std::string& endpoint) {
  SocketAddress address = parse_endpoint(endpoint);
  Fd connection = socket_for(address);
  const timeval timeout{.tv_sec = 2};
  setsockopt(connection.get(), SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
  while (connect(connection.get(), address.generic(), address.size) != 0) {
    if (errno == ECONNREFUSED)
      throw ConnectionRefused{"cannot connect to " + endpoint + ": Connection refused"};
    if (errno == EINPROGRESS) errno = ETIMEDOUT;
    if (errno != EINTR) throw_errno("cannot connect to " + endpoint);
  }
  return connection;
}

Fd probe_node(const std::string& endpoint) {
  Fd probe = connect_to(endpoint);
  shutdown(probe.get(), SHUT_WR);
  return probe;
}

std::string endpoint_of(const Fd& socket) {
  SocketAddress address;
  if (getsockname(socket.get(), address.generic(), &address.size) != 0) throw_errno("cannot name a socket");
  if (address.storage.ss_family == AF_UNIX) return address.local().sun_path;
  std::array<char, INET_ADDRSTRLEN> host{};
  inet_ntop(AF_INET, &address.internet().sin_addr, host.data(), host.size());
  return std::string{host.data()} + ":" + std::to_string(ntohs(address.internet().sin_port));
}

std::string peer_host(const Fd& socket) {
  SocketAddress address = peer_address(socket);
  if (address.storage.ss_family == AF_UNIX) return "this machine";
  std::array<char, INET_ADDRSTRLEN> host{};
  return inet_ntop(AF_INET, &address.internet().sin_addr, host.data(), host.size());
}

bool is_local(const Fd& socket) {
  SocketAddress address = peer_address(socket);
  return address.storage.ss_family == AF_UNIX ||
         ntohl(address.internet().sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

void send_descriptor(const Fd& socket, const Fd& sent, std::string_view note) {
  std::string bytes{note};
  DescriptorMessage message{bytes.data(), bytes.size()};
  cmsghdr* control = CMSG_FIRSTHDR(&message.header);
  control->cmsg_level = SOL_SOCKET;
  control->cmsg_type = SCM_RIGHTS;
  control->cmsg_len = CMSG_LEN(sizeof(int));
  const int number = sent.get();
  std::memcpy(CMSG_DATA(control), &number, sizeof number);
  if (sendmsg(socket.get(), &message.header, MSG_NOSIGNAL) < 0) throw_errno("cannot pass a descriptor");
}

Fd receive_descriptor(const Fd& socket, std::string& note) {
  DescriptorMessage message{note.data(), note.size()};
  // Peek first. If no descriptor is free, a plain read would consume the message and lose its descriptor.
  const ssize_t count = recvmsg(socket.get(), &message.header, MSG_PEEK | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return {};
  if (count != static_cast<ssize_t>(note.size()))
    throw Disconnected{"a peer left before it passed its memory"};
  const cmsghdr* control = CMSG_FIRSTHDR(&message.header);
  if (control == nullptr) throw IoError{"cannot receive a descriptor: too many open files"};
  int number = -1;
  std::memcpy(&number, CMSG_DATA(control), sizeof number);
  recv(socket.get(), note.data(), note.size(), MSG_DONTWAIT);
  return Fd{number};
}

}  // namespace troupe::detail
