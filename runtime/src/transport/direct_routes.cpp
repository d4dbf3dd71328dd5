#include "transport/direct_routes.hpp"

#include <algorithm>
#include <utility>

#include "transport/direct_socket.hpp"
#include "transport/direct_stream.hpp"

namespace troupe::detail {
namespace {

constexpr std::size_t max_callees = 4096;
/// The pause after a failure starts at a second, and doubles this often.
constexpr int max_doublings = 6;

}  // namespace

struct DirectRoutes::Route {
  enum class Stage : std::uint8_t {
    Offered,
    Agreed,  ///< The nodes are making the connection.
    Open,
    Ended,  ///< Here. The peer's EndDirect is still to come.
  };

  Route(DirectId id, Address self, Address peer, std::string& to_node)
      : id{id}, peer{peer}, stream{self, peer, to_node} {}

  DirectId id;
  Address peer;
  Stage stage = Stage::Offered;
  bool noticed = false;
  DirectStream stream;
  std::optional<DirectSocket> socket;
  std::string received;

  // As at the last tick.
  std::uint64_t traffic = 0;
  std::optional<std::uint64_t> stuck_at;
  int quiet_ticks = 0;
  int stuck_ticks = 0;
};

DirectRoutes::DirectRoutes(Address self, std::string folder, std::string& to_node, const Fd& poller,
                           Clock& clock)
    : self_{self}, folder_{std::move(folder)}, to_node_{to_node}, poller_{poller}, clock_{clock} {}

DirectRoutes::~DirectRoutes() = default;

void DirectRoutes::close() { routes_.clear(); }

template <class Message, Takes<Message> To>
void DirectRoutes::post(To to, const Message& message) {
  append_frame(to_node_, {self_, to, kind_of<Message>, wire::encode(message)});
}

DirectRoutes::Route* DirectRoutes::find(Address peer) {
  for (const auto& route : routes_) {
    if (route->peer == peer) return route.get();
  }
  return nullptr;
}

bool DirectRoutes::send(const Frame& frame) {
  if (!frame.to.is_process()) {
    for (const auto& route : routes_) route->stream.fence();
  } else if (Route* route = find(frame.to)) {
    const std::size_t before = to_node_.size();
    route->stream.send(frame);
    return to_node_.size() == before;
  }
  append_frame(to_node_, frame);
  if (is_any_of<RunCall>(frame) && frame.to.node != self_.node) count_call(frame.to);
  return false;
}

std::size_t DirectRoutes::backlog() const {
  std::size_t bytes = 0;
  for (const auto& route : routes_) bytes += route->stream.to_socket().size();
  return bytes;
}

void DirectRoutes::flush() {
  for (const auto& route : routes_) {
    if (route->stage == Route::Stage::Open) route->socket->flush(route->stream.to_socket());
  }
}

void DirectRoutes::count_call(Address worker) {
  if (callees_.size() > max_callees) callees_.clear();
  Callee& callee = callees_[worker];
  if (callee.calls++ == 0) callee.counted_since = clock_.now();
  if (callee.calls < busy_calls) return;
  callee.calls = 0;
  const Time now = clock_.now();
  if (now - callee.counted_since > std::chrono::seconds{1} || now < callee.next_offer) return;
  if (const Route* route = add_route(worker, {self_, ++last_serial_})) {
    post(worker, OfferDirect{route->id});
  } else {
    postpone_offers(worker);
  }
}

void DirectRoutes::postpone_offers(Address worker) {
  const auto found = callees_.find(worker);
  if (found == callees_.end()) return;
  Callee& callee = found->second;
  callee.next_offer = clock_.now() + std::chrono::seconds{1U << static_cast<unsigned>(callee.failures)};
  callee.failures = std::min(callee.failures + 1, max_doublings);
}

/// Null if this process can have no more.
DirectRoutes::Route* DirectRoutes::add_route(Address peer, DirectId id) {
  if (routes_.size() >= max_routes) return nullptr;
  auto route = std::make_unique<Route>(id, self_, peer, to_node_);
  try {
    route->socket.emplace(self_, id, direct_endpoint(folder_, self_, peer), poller_, route.get());
  } catch (const Error&) {
    return nullptr;  // Descriptors have run out, or a cleaner has removed the folder.
  }
  post(node_at(peer.node), Watch{peer});
  if (next_tick_ == never) {
    next_tick_ = clock_.now() + tick;
    clock_.wake_at(next_tick_);
  }
  return routes_.emplace_back(std::move(route)).get();
}

void DirectRoutes::on(Address from, const OfferDirect& message) {
  Route* route = find(from) == nullptr ? add_route(from, message.id) : nullptr;
  if (route == nullptr) {
    post(from, EndDirect{message.id});
    return;
  }
  route->stage = Route::Stage::Agreed;
  post(router_at(self_.node), AwaitDirect{message.id, from});
  post(from, AcceptDirect{message.id});
}

void DirectRoutes::on(Address from, const AcceptDirect& message) {
  Route* route = find(from);
  if (route == nullptr || route->id != message.id || route->stage != Route::Stage::Offered) return;
  route->stage = Route::Stage::Agreed;
  post(router_at(self_.node), AwaitDirect{message.id, from});
}

void DirectRoutes::on(Address from, const EndDirect& message) {
  Route* route = find(from);
  if (route == nullptr || route->id != message.id) return;
  end(*route);
  drop(*route);
}

void DirectRoutes::on(Address /*from*/, const ProcessGone& message) {
  callees_.erase(message.process);
  if (const Route* route = find(message.process)) drop(*route);
}

void DirectRoutes::on(Address /*from*/, const NodeGone& message) {
  for (std::size_t i = routes_.size(); i-- > 0;) {
    if (routes_[i]->peer.node == message.node) drop(*routes_[i]);
  }
}

void DirectRoutes::end(Route& route) {
  if (route.stage == Route::Stage::Ended) return;
  // Either side may be the first to find it idle.
  if (route.stage == Route::Stage::Open && route.quiet_ticks > ticks_to_idle / 2) {
    callees_.erase(route.peer);
  } else {
    postpone_offers(route.peer);
  }
  route.stage = Route::Stage::Ended;
  route.stream.end();
  route.socket.reset();
  // In this order, because the peer would take the node's copy for new frames if it came after EndDirect.
  post(router_at(self_.node), CloseDirect{route.id});
  post(route.peer, EndDirect{route.id});
}

void DirectRoutes::drop(const Route& route) {
  if (route.stage != Route::Stage::Ended) post(router_at(self_.node), CloseDirect{route.id});
  routes_.erase(std::ranges::find(routes_, &route, &std::unique_ptr<Route>::get));
}

bool DirectRoutes::admit(const Frame& frame) {
  if (!frame.from.is_process()) {
    dispatch<ProcessGone, NodeGone>(frame, *this);
    return true;
  }
  if (dispatch<OfferDirect, AcceptDirect, EndDirect>(frame, *this)) return false;
  Route* route = find(frame.from);
  return route == nullptr || route->stream.receive(DirectStream::Via::Node, frame);
}

bool DirectRoutes::notice(const void* tag) {
  for (const auto& route : routes_) {
    if (route.get() != tag) continue;
    route->noticed = true;
    return true;
  }
  return false;
}

bool DirectRoutes::receive(Receiver& receiver, std::span<char> chunk) {
  bool any = false;
  for (std::size_t i = 0; i < routes_.size(); ++i) {  // NOLINT(*-loop-convert): receivers add routes.
    Route& route = *routes_[i];
    if (!std::exchange(route.noticed, false) || route.stage == Route::Stage::Ended) continue;
    read(route, chunk);
    std::string_view rest = route.received;
    while (const std::optional<Frame> frame = next_frame(route, rest)) {
      receiver.on_frame(*frame);
      any = true;
    }
    route.received.erase(0, route.received.size() - rest.size());
  }
  return any;
}

void DirectRoutes::read(Route& route, std::span<char> chunk) {
  try {
    if (route.stage == Route::Stage::Open) {
      route.socket->receive(chunk, route.received);
      route.socket->flush(route.stream.to_socket());
    } else if (route.socket->take_from_node()) {
      route.stage = Route::Stage::Open;
      route.quiet_ticks = 0;
      route.stream.open(route.socket->kept());
    }
  } catch (const Error&) {
    end(route);
  }
}

/// The next new frame from the socket. Whatever is wrong with one, the routers will bring it again.
std::optional<Frame> DirectRoutes::next_frame(Route& route, std::string_view& rest) {
  try {
    while (const std::optional<Frame> frame = take_frame(rest, RetransmitBuffer::capacity)) {
      if (frame->from != route.peer || frame->to != self_) throw InvalidData{"a frame is not this pair's"};
      if (route.stream.receive(DirectStream::Via::Socket, *frame)) return frame;
    }
  } catch (const Error&) {
    end(route);
  }
  return std::nullopt;
}

void DirectRoutes::on_time() {
  if (next_tick_ == never || !clock_.reached(next_tick_)) return;
  for (std::size_t i = routes_.size(); i-- > 0;) check_timeouts(*routes_[i]);
  const auto has_ended = [](const auto& route) { return route->stage == Route::Stage::Ended; };
  next_tick_ = std::ranges::all_of(routes_, has_ended) ? never : clock_.now() + tick;
  clock_.wake_at(next_tick_);
}

void DirectRoutes::check_timeouts(Route& route) {
  ++route.quiet_ticks;
  if (route.stage != Route::Stage::Open) {
    if (route.quiet_ticks < ticks_to_open) return;
    const bool unanswered = route.stage == Route::Stage::Offered;
    end(route);
    if (unanswered) drop(route);  // The peer has counted no frame, and may never answer.
    return;
  }
  route.stream.acknowledge();
  if (route.stream.traffic() != route.traffic) route.quiet_ticks = 0;
  route.traffic = route.stream.traffic();
  const std::optional<std::uint64_t> stuck_at = route.stream.stuck_at();
  const bool is_stuck = stuck_at && stuck_at == route.stuck_at;
  route.stuck_at = stuck_at;
  route.stuck_ticks = is_stuck ? route.stuck_ticks + 1 : 0;
  if (route.stuck_ticks >= ticks_to_stall || route.quiet_ticks >= ticks_to_idle) end(route);
}

}  // namespace troupe::detail
