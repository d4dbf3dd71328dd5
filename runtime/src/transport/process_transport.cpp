#include "transport/process_transport.hpp"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <span>

#include "system/socket.hpp"
#include "transport/ring_link.hpp"

namespace troupe::detail {
namespace {

constexpr std::chrono::seconds longest_shortage{30};
constexpr std::size_t read_buffer_bytes = std::size_t{64} << 10U;

bool would_block() { return errno == EAGAIN || errno == EINTR; }

ssize_t receive_now(const Fd& socket, std::span<char> room) {
  // NOLINTNEXTLINE(*.BlockInCriticalSection): it does not block.
  return recv(socket.get(), room.data(), room.size(), MSG_DONTWAIT);
}

/// Appends what the socket has, up to a bound. False once the peer has closed it.
bool read_socket(const Fd& socket, std::span<char> chunk, std::string& into) {
  for (int round = 0; round < 16; ++round) {
    const ssize_t count = receive_now(socket, chunk);
    if (count <= 0) return count < 0 && would_block();
    into.append(chunk.data(), static_cast<std::size_t>(count));
    if (static_cast<std::size_t>(count) < chunk.size()) break;
  }
  return true;
}

}  // namespace

NodeConnection join_node(const std::string& endpoint, Address self) {
  return join_node(endpoint, connect_to(endpoint), self);
}

NodeConnection join_node(const std::string& endpoint, Fd socket, Address self) {
  const Time give_up = std::chrono::steady_clock::now() + std::chrono::seconds{30};
  NodeConnection connection{.socket = std::move(socket)};
  std::array<char, 4096> chunk{};
  std::string hello;
  append_frame(hello, {.kind = kind_of<Hello>, .body = wire::encode(Hello{.self = self})});
  send(connection.socket.get(), hello.data(), hello.size(), MSG_NOSIGNAL);

  // The node may pass on a broadcast before it has seen the Hello, so look past anything else.
  std::string received;
  while (true) {
    if (!await_readable(connection.socket, give_up))
      throw Disconnected{"the node at " + endpoint + " does not answer"};
    const bool open = read_socket(connection.socket, chunk, received);
    std::string_view rest = received;
    while (const std::optional<Frame> frame = take_frame(rest)) {
      if (frame->kind == kind_of<Refused>) {
        throw Disconnected{"the node at " + endpoint + " refused: " + wire::decode<Refused>(frame->body).why};
      }
      if (frame->kind != kind_of<Welcome>) continue;
      connection.welcome = wire::decode<Welcome>(frame->body);
      connection.unread = rest;
      return connection;
    }
    if (!open) throw Disconnected{"the node at " + endpoint + " closed the connection"};
  }
}

ProcessTransport::ProcessTransport(NodeConnection connection, Clock& clock)
    : Transport{connection.welcome.self},
      folder_{connection.welcome.folder},
      poller_{Fd::checked(epoll_create1(EPOLL_CLOEXEC), "cannot make an epoll descriptor")},
      node_{std::move(connection.socket)},
      from_node_{std::move(connection.unread)},
      read_buffer_(read_buffer_bytes),
      direct_{self(), folder_, to_node_, poller_, clock} {
  control(EPOLL_CTL_ADD, node_, &node_, EPOLLIN);
  try {
    listener_ = listen_at(process_endpoint(folder_, self()));
  } catch (const NotFound&) {
    return;  // A cleaner has just removed the folder. Neighbours then come through the node.
  }
  fcntl(listener_.get(), F_SETFL, O_NONBLOCK);
  control(EPOLL_CTL_ADD, listener_, &listener_, EPOLLIN);
}

ProcessTransport::~ProcessTransport() { close(); }

void ProcessTransport::hang_up() {
  if (!std::exchange(hung_up_, true)) shutdown(node_.get(), SHUT_RDWR);
}

void ProcessTransport::close() {
  hang_up();  // A forked child may share the socket.
  read_buffer_ = std::vector<char>{};
  routes_.clear();
  unflushed_.clear();
  links_.clear();
  direct_.close();
  node_ = Fd{};
  listener_ = Fd{};
  poller_ = Fd{};
}

void ProcessTransport::control(int operation, const Fd& socket, void* tag, unsigned events) {
  epoll_event event{.events = events, .data = {.ptr = tag}};
  if (epoll_ctl(poller_.get(), operation, socket.get(), &event) != 0) throw_errno("cannot poll a socket");
}

void ProcessTransport::transmit(const Frame& frame) {
  if (hung_up_) return;
  if (frame.to == self()) {
    append_frame(to_self_, frame);
  } else if (RingLink* link = route_to(frame.to)) {
    if (link->unsent.empty()) unflushed_.push_back(link);
    append_frame(link->unsent, frame);
    sent_direct_ = false;
  } else {
    sent_direct_ = direct_.send(frame);
  }
}

RingLink* ProcessTransport::route_to(Address process) {
  if (process.node != self().node) return nullptr;
  // The first route stays, even if the peer dials too: that keeps each direction in order.
  if (const auto known = routes_.find(process); known != routes_.end()) return known->second;
  if (!process.is_process()) return nullptr;  // A system actor that wants a ring dials.
  return routes_[process] = dial(process);
}

RingLink* ProcessTransport::dial(Address process) {
  if (links_.size() >= max_ring_links) return nullptr;
  try {
    return &adopt(RingLink::dial(folder_, self(), process, asleep_));
  } catch (const Error&) {
    return nullptr;  // The peer is gone or descriptors have run out. The node copes with both.
  }
}

RingLink& ProcessTransport::adopt(std::unique_ptr<RingLink> link) {
  control(EPOLL_CTL_ADD, link->socket, link.get(), EPOLLIN);
  return *links_.emplace_back(std::move(link));
}

void ProcessTransport::accept_links() {
  while (true) {
    Fd socket{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)};
    if (!socket && (would_block() || errno == ECONNABORTED)) return;
    if (!socket && (errno == EMFILE || errno == ENFILE)) {
      retry_after_fd_shortage();
      return;
    }
    if (!socket) throw_errno("cannot accept a connection from another worker");
    check(adopt(std::make_unique<RingLink>(RingLink{.socket = std::move(socket)})));
  }
}

void ProcessTransport::check(RingLink& link) {
  if (link.in != nullptr) {
    link.take_wakes();
    return;
  }
  std::string peer(sizeof(Address), '\0');
  Fd memory;
  try {
    memory = receive_descriptor(link.socket, peer);
  } catch (const Disconnected&) {
    link.closed = true;
  } catch (const IoError&) {
    retry_after_fd_shortage();
  }
  if (!memory) return;
  link.attach(memory, false);
  routes_.try_emplace(wire::decode<Address>(peer), &link);
}

/// A busy host runs out of descriptors now and then. The neighbour's socket stays readable meanwhile, so each
/// poll tries again.
void ProcessTransport::retry_after_fd_shortage() {
  const Time now = std::chrono::steady_clock::now();
  if (now - std::exchange(shortage_seen_, now) > std::chrono::seconds{1}) shortage_began_ = now;
  if (now - shortage_began_ > longest_shortage) {
    throw IoError{"cannot accept a connection from another worker: too many open files, for " +
                  std::to_string(longest_shortage.count()) + " s"};
  }
  short_of_descriptors_ = true;
}

bool ProcessTransport::poll_sockets() {
  std::array<epoll_event, 64> events{};
  const int count = std::max(epoll_wait(poller_.get(), events.data(), events.size(), 0), 0);
  bool any_closed = false;
  for (const epoll_event& event : std::span{events.data(), static_cast<std::size_t>(count)}) {
    if (event.data.ptr == &node_) {
      heard_from_node_ = true;
      node_closed_ = !read_socket(node_, read_buffer_, from_node_);
    } else if (event.data.ptr == &listener_) {
      accept_links();
      any_closed = true;
    } else if (!direct_.notice(event.data.ptr)) {
      RingLink& link = *static_cast<RingLink*>(event.data.ptr);
      check(link);
      any_closed = any_closed || link.closed;
    }
  }
  return any_closed;
}

bool ProcessTransport::receive(Receiver& receiver, bool check_sockets) {
  const bool any_closed = check_sockets && poll_sockets();
  bool any = false;
  // The rings go before the node's messages, so a worker's last messages precede the report of its death.
  for (std::size_t i = 0; i < links_.size(); ++i) {  // NOLINT(*-loop-convert): receivers add links.
    RingLink& link = *links_[i];
    if (!link.read()) continue;
    deliver_frames(link.received, [&](const Frame& frame) { receiver.on_frame(frame); });
    any = true;
  }
  if (any_closed) remove_closed();
  if (check_sockets) any = direct_.receive(receiver, read_buffer_) || any;
  const auto from_node = [&](const Frame& frame) {
    // A neighbour that comes this way has no room for a ring, so it is answered this way too.
    if (frame.from.node == self().node && frame.from.is_process()) routes_.try_emplace(frame.from, nullptr);
    if (direct_.admit(frame)) receiver.on_frame(frame);
  };
  if (!from_node_.empty()) any = deliver_frames(from_node_, from_node) || any;
  if (node_closed_)
    throw Disconnected{"the connection to node " + troupe::to_string(self().node) + " was lost"};
  return any;
}

bool ProcessTransport::receive_own(Receiver& receiver) {
  if (to_self_.empty()) return false;
  std::swap(to_self_, from_self_);
  return deliver_frames(from_self_, [&](const Frame& frame) { receiver.on_frame(frame); });
}

void ProcessTransport::remove_closed() {
  std::erase_if(unflushed_, [](const RingLink* link) { return link->closed; });
  std::erase_if(routes_, [](const auto& route) { return route.second != nullptr && route.second->closed; });
  std::erase_if(links_, [&](const std::unique_ptr<RingLink>& link) {
    // A forked child may share the socket, so closing it would not take it out of the poller.
    if (link->closed) control(EPOLL_CTL_DEL, link->socket, nullptr, 0);
    return link->closed;
  });
}

bool ProcessTransport::holds_back_from(Address process) const {
  const auto route = routes_.find(process);
  return route != routes_.end() && route->second != nullptr ? !route->second->unsent.empty()
                                                            : !to_node_.empty();
}

void ProcessTransport::flush_rings() {
  if (!unflushed_.empty()) std::erase_if(unflushed_, [](RingLink* link) { return link->flush(); });
}

void ProcessTransport::flush_socket() {
  direct_.flush();
  if (to_node_.empty()) return;
  const ssize_t count = ::send(node_.get(), to_node_.data(), to_node_.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (count >= 0) {
    to_node_.erase(0, static_cast<std::size_t>(count));
  } else if (!would_block()) {
    to_node_.clear();  // The next receive reports the loss.
  }
  if (const bool is_full = !to_node_.empty(); is_full != node_full_) {
    node_full_ = is_full;
    control(EPOLL_CTL_MOD, node_, &node_, node_full_ ? EPOLLIN | EPOLLOUT : EPOLLIN);
  }
}

bool ProcessTransport::prepare_to_sleep() {
  asleep_ = true;
  return std::ranges::all_of(links_,
                             [](const auto& link) { return link->in == nullptr || link->in->await_bytes(); });
}

void ProcessTransport::wake_up() {
  if (!std::exchange(asleep_, false)) return;
  for (const auto& link : links_) {
    if (link->in != nullptr) link->in->stop_awaiting_bytes();
  }
}

}  // namespace troupe::detail
