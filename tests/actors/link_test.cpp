// Two ends of a link, over connections that the test delays, overlaps and breaks.

#include "node/link.hpp"

#include <array>
#include <catch2/catch.hpp>
#include <map>
#include <random>

namespace troupe::detail {
namespace {

/// One end. Its frames are numbered, and it checks that the other end's come in order.
struct LinkEnd final : LinkSockets {
  explicit LinkEnd(std::uint32_t self) : link{*this, NodeId{self}, NodeId{3 - self}} {}

  void write(ConnectionId connection, std::string_view bytes) override { on_the_way[connection] += bytes; }
  void hang_up(ConnectionId connection) override { on_the_way.erase(connection); }

  void send(std::size_t padding) {
    std::string bytes;
    append_frame(bytes,
                 {.kind = kind_of<CallDone>, .body = wire::encode(sent++) + std::string(padding, '.')});
    link.send(std::move(bytes));
  }

  /// Passes up to `count` frames to the other end, and returns whether there was any.
  bool deliver(ConnectionId connection, LinkEnd& other, std::size_t count = SIZE_MAX) {
    const auto found = on_the_way.find(connection);
    if (found == on_the_way.end() || found->second.empty()) return false;
    const std::string bytes = std::move(found->second);
    std::string_view rest = bytes;
    for (; count > 0 && !rest.empty(); --count) {
      const Frame frame = *take_frame(rest);
      if (!other.link.receive(connection, frame)) continue;
      other.in_order = other.in_order && frame.body.starts_with(wire::encode(other.received++));
    }
    found->second = rest;
    link.on_written(connection, bytes.size() - rest.size());
    return true;
  }

  Link link;
  std::map<ConnectionId, std::string> on_the_way;
  std::uint64_t sent = 0;
  std::uint64_t received = 0;
  bool in_order = true;
};

struct LinkPair {
  void connect(Resumes resumes = Resumes::Yes) {
    next_id(latest);
    for (LinkEnd& end : ends) end.link.add_connection(latest, resumes);
  }

  void deliver_all() {
    while (ends[0].deliver(latest, ends[1]) || ends[1].deliver(latest, ends[0])) {
    }
  }

  std::array<LinkEnd, 2> ends{LinkEnd{1}, LinkEnd{2}};
  ConnectionId latest{};
};

TEST_CASE_METHOD(LinkPair, "frames arrive once and in order, whichever connections break", "[LINK-3]") {
  const unsigned seed = GENERATE(range(0U, 20U));
  CAPTURE(seed);
  std::mt19937 random{seed};
  for (int step = 0; step < 2000; ++step) {
    const std::size_t side = random() % 2;
    const ConnectionId recent{static_cast<std::int64_t>(latest) - static_cast<std::int64_t>(random() % 3)};
    const unsigned choice = random() % 40;
    if (choice < 20) {
      ends.at(side).send(random() % 8 == 0 ? 40'000 : random() % 100);
    } else if (choice < 38) {
      ends.at(side).deliver(recent, ends.at(1 - side), random() % 20);
    } else if (choice == 38) {
      connect();
    } else {  // Only one end hears of it.
      ends.at(side).link.remove_connection(recent);
      ends.at(side).on_the_way.erase(recent);
    }
  }
  connect();
  deliver_all();
  for (const std::size_t side : {0, 1}) {
    CHECK(ends.at(side).in_order);
    CHECK(ends.at(side).received == ends.at(1 - side).sent);
  }
}

TEST_CASE_METHOD(LinkPair, "a connection that both ends have left is closed") {
  connect();
  deliver_all();
  connect();
  CHECK(ends[0].on_the_way.size() == 2);
  deliver_all();
  for (const LinkEnd& end : ends) CHECK(end.on_the_way.size() == 1);
}

TEST_CASE_METHOD(LinkPair, "a link stops sending while too much is unacknowledged", "[LINK-4]") {
  const Resumes resumes = GENERATE(Resumes::Yes, Resumes::No);
  constexpr std::size_t piece = std::size_t{1} << 20U;
  connect(resumes);
  for (std::size_t sent = 0; sent < 2 * Link::max_unacknowledged; sent += piece) ends[0].send(piece);
  while (ends[0].deliver(latest, ends[1])) {
  }
  if (resumes == Resumes::Yes) {
    CHECK(ends[1].received == Link::max_unacknowledged / piece);
    deliver_all();
    connect();
    CHECK(ends[0].on_the_way[latest].size() < Link::bytes_per_ack);
  } else {
    CHECK(ends[1].on_the_way.empty());
  }
  CHECK(ends[1].received == ends[0].sent);
}

TEST_CASE_METHOD(LinkPair, "a peer that leaves frames out, or acknowledges too much, is refused") {
  connect();
  Link& link = ends[0].link;
  CHECK_THROWS_AS(link.receive(latest, {.kind = kind_of<CallDone>}), InvalidData);
  CHECK_FALSE(link.receive(latest, {.kind = kind_of<LinkStart>, .body = wire::encode(LinkStart{1, 100})}));
  CHECK_THROWS_AS(link.receive(latest, {.kind = kind_of<CallDone>}), InvalidData);
  CHECK_THROWS_AS(link.receive(latest, {.kind = kind_of<LinkAck>, .body = wire::encode(LinkAck{1})}),
                  InvalidData);
}

}  // namespace
}  // namespace troupe::detail
