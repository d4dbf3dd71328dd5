// Two ends of a direct stream, over routes that the test delays, and a socket that it stops at any byte.

#include "transport/direct_stream.hpp"

#include <array>
#include <catch2/catch.hpp>
#include <memory>
#include <random>

namespace troupe::detail {
namespace {

using Via = DirectStream::Via;

/// One end. Its frames are numbered, and it checks that the other end's come in order.
struct StreamEnd {
  explicit StreamEnd(std::uint32_t node)
      : self{NodeId{node}, Slot::FirstProcess}, peer{NodeId{3 - node}, Slot::FirstProcess} {}

  void open() {
    if (!std::exchange(opened, true) && !ended) stream.open(*kept);
  }

  /// Says how many frames and how many messages to the store came before it.
  [[nodiscard]] std::string stamp() const { return wire::encode(std::pair{sent, seals_sent}); }

  void send(std::size_t padding = 0) {
    stream.send({self, peer, kind_of<CallDone>, stamp() + std::string(padding, '.')});
    ++sent;
  }

  void seal() {
    stream.fence();
    append_frame(to_node, {self, store_at(self.node), kind_of<SealBlock>, stamp()});
    ++seals_sent;
  }

  void end() {
    if (std::exchange(ended, true)) return;
    stream.end();
    append_frame(to_node, {self, peer, kind_of<EndDirect>});
  }

  void take(Via via, const Frame& frame) {
    if (is_any_of<EndDirect>(frame)) {
      end();
      peer_has_ended = true;
      return;
    }
    const bool is_seal = is_any_of<SealBlock>(frame);
    if (!is_seal && !peer_has_ended && !stream.receive(via, frame)) return;
    in_order = in_order && frame.body.starts_with(wire::encode(std::pair{received, seals_received}));
    ++(is_seal ? seals_received : received);
    received_by_socket += via == Via::Socket ? 1 : 0;
  }

  /// Moves up to `count` bytes along one route. Returns whether there were any.
  bool deliver(Via via, StreamEnd& other, std::size_t count = SIZE_MAX) {
    if (via == Via::Socket && (socket_stopped || !other.opened || other.ended)) return false;
    std::string& waiting = via == Via::Node ? to_node : stream.to_socket();
    std::string& arrived = via == Via::Node ? other.from_node : other.from_socket;
    if (waiting.empty()) return false;
    arrived.append(waiting, 0, count);
    waiting.erase(0, count);
    std::string_view rest = arrived;
    while (const std::optional<Frame> frame = take_frame(rest)) other.take(via, *frame);
    arrived.erase(0, arrived.size() - rest.size());
    return true;
  }

  Address self;
  Address peer;
  std::string to_node;
  std::string from_node;
  std::string from_socket;
  std::unique_ptr<RetransmitBuffer> kept = std::make_unique<RetransmitBuffer>();
  DirectStream stream{self, peer, to_node};
  bool opened = false;
  bool socket_stopped = false;
  bool ended = false;
  bool peer_has_ended = false;
  std::uint64_t sent = 0;
  std::uint64_t seals_sent = 0;
  std::uint64_t received = 0;
  std::uint64_t seals_received = 0;
  int received_by_socket = 0;
  bool in_order = true;
};

struct StreamPair {
  void deliver_all() {
    for (bool any = true; any;) {
      any = false;
      for (const Via via : {Via::Socket, Via::Node}) {
        any = ends[0].deliver(via, ends[1]) || ends[1].deliver(via, ends[0]) || any;
      }
    }
  }

  void round_trip() {
    for (StreamEnd& end : ends) {
      end.send();
      deliver_all();
    }
  }

  void go_direct() {
    for (StreamEnd& end : ends) end.open();
    round_trip();
    round_trip();
  }

  void take_random_step(std::mt19937& random) {
    const std::size_t side = random() % 2;
    StreamEnd& end = ends.at(side);
    const unsigned choice = random() % 100;
    if (choice < 25) {
      end.send(random() % 8 == 0 ? random() % (RetransmitBuffer::capacity / 2) : random() % 100);
    } else if (choice < 90) {
      const std::size_t count = random() % 2 == 0 ? random() % 150 : random() % RetransmitBuffer::capacity;
      end.deliver(random() % 2 == 0 ? Via::Node : Via::Socket, ends.at(1 - side), count);
    } else if (choice < 94) {
      end.stream.acknowledge();
    } else if (choice < 96) {
      end.seal();
    } else {
      end.open();
    }
  }

  void take_random_steps(std::mt19937& random, unsigned most) {
    for (auto left = random() % most; left > 0; --left) take_random_step(random);
  }

  std::array<StreamEnd, 2> ends{StreamEnd{1}, StreamEnd{2}};
};

TEST_CASE("frames arrive once and in order, wherever the socket stops", "[DIRECT-1][DIRECT-3]") {
  int by_socket = 0;
  for (unsigned seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    std::mt19937 random{seed};
    StreamPair pair;
    pair.take_random_steps(random, 800);
    for (StreamEnd& end : pair.ends) end.socket_stopped = random() % 3 != 0;
    pair.take_random_steps(random, 50);
    pair.ends.at(random() % 2).end();
    pair.take_random_steps(random, 50);
    pair.deliver_all();
    for (const std::size_t side : {0, 1}) {
      REQUIRE(pair.ends.at(side).in_order);
      REQUIRE(pair.ends.at(side).received == pair.ends.at(1 - side).sent);
      by_socket += pair.ends.at(side).received_by_socket;
    }
  }
  CHECK(by_socket > 1000);
}

TEST_CASE("the node's copy brings all that a dead process had sent", "[DIRECT-2]") {
  int saved_by_copy = 0;
  for (unsigned seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    std::mt19937 random{seed};
    StreamPair pair;
    auto& [dead, survivor] = pair.ends;
    pair.take_random_steps(random, 800);
    dead.socket_stopped = true;
    pair.take_random_steps(random, 50);

    // Its last write to the node may be cut short, and the node drops a frame that is not whole.
    const bool is_cut = random() % 4 == 0 && !dead.to_node.empty();
    dead.deliver(Via::Node, survivor, is_cut ? random() % dead.to_node.size() : SIZE_MAX);
    survivor.from_node.clear();
    const std::uint64_t before = survivor.received;
    dead.to_node = dead.kept->last_frames(dead.self, dead.peer);
    dead.deliver(Via::Node, survivor);
    saved_by_copy += survivor.received > before ? 1 : 0;
    REQUIRE(survivor.in_order);
    if (!is_cut) REQUIRE(survivor.received == dead.sent);

    const std::uint64_t at_death = survivor.received;
    dead.socket_stopped = false;
    dead.deliver(Via::Socket, survivor);
    REQUIRE(survivor.received == at_death);
  }
  CHECK(saved_by_copy > 10);
}

TEST_CASE_METHOD(StreamPair, "calls one at a time take the socket, but for the one after a fence",
                 "[DIRECT-3]") {
  go_direct();
  const int before = ends[1].received_by_socket;
  for (int i = 0; i < 10; ++i) round_trip();
  CHECK(ends[1].received_by_socket == before + 10);
  ends[0].seal();
  for (int i = 0; i < 10; ++i) round_trip();
  CHECK(ends[1].received_by_socket == before + 19);
}

TEST_CASE_METHOD(StreamPair, "what is too much to keep takes the routers", "[DIRECT-4]") {
  go_direct();
  ends[0].socket_stopped = true;
  for (int i = 0; i < 1000; ++i) {
    ends[0].send(10'000);
    if (i < 500) continue;  // From here on the routers acknowledge each frame.
    ends[0].seal();
    round_trip();
    ends[0].stream.acknowledge();
  }
  CHECK(ends[0].stream.to_socket().size() < RetransmitBuffer::capacity + 100);
  CHECK(ends[1].received == ends[0].sent);
  CHECK(ends[1].in_order);
}

TEST_CASE_METHOD(StreamPair, "a socket that has stopped shows, although the routers bring its frames") {
  go_direct();
  ends[0].send();
  deliver_all();
  CHECK(ends[0].stream.stuck_at());
  ends[1].stream.acknowledge();
  deliver_all();
  CHECK_FALSE(ends[0].stream.stuck_at());

  ends[0].socket_stopped = true;
  ends[0].send();
  ends[0].seal();
  round_trip();
  CHECK(ends[1].received == ends[0].sent);
  CHECK(ends[0].stream.stuck_at());
}

TEST_CASE_METHOD(StreamPair, "a direct peer that leaves frames out, or acknowledges too much, is refused") {
  DirectStream& stream = ends[0].stream;
  CHECK_THROWS_AS(stream.receive(Via::Socket, {.kind = kind_of<CallDone>}), InvalidData);
  for (const DirectMark mark : {DirectMark{.offset = 1}, DirectMark{.received = 1}}) {
    CHECK_THROWS_AS(stream.receive(Via::Socket, {.kind = kind_of<DirectMark>, .body = wire::encode(mark)}),
                    InvalidData);
  }
}

}  // namespace
}  // namespace troupe::detail
