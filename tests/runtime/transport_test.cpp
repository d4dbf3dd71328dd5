#include <catch2/catch.hpp>
#include <memory>
#include <random>
#include <semaphore>
#include <thread>

#include "protocol/frame.hpp"
#include "transport/ring.hpp"

namespace troupe::detail {
namespace {

TEST_CASE("a ring delivers every byte to a reader that sleeps whenever it may", "[RING-1][RING-2]") {
  std::mt19937 random{GENERATE(1U, 2U)};
  std::string sent(16 * Ring::capacity, '\0');
  for (char& byte : sent) byte = static_cast<char>(random());

  const auto ring = std::make_unique<Ring>();
  std::counting_semaphore<> wake_reader{0};
  std::counting_semaphore<> wake_writer{0};
  std::jthread writer{[&] {
    for (std::string_view left = sent; !left.empty();) {
      const std::string_view piece =
          left.substr(0, 1 + (random() % (random() % 8 == 0 ? 2 * Ring::capacity : 300)));
      std::size_t count = ring->write(piece);
      if (count == 0) {
        ring->await_room();
        count = ring->write(piece);
        if (count == 0) wake_writer.acquire();
      }
      if (ring->reader_needs_wake()) wake_reader.release();
      left.remove_prefix(count);
    }
  }};

  std::string received;
  while (received.size() < sent.size()) {
    if (ring->read(received)) {
      if (ring->writer_needs_wake()) wake_writer.release();
    } else if (ring->await_bytes()) {
      REQUIRE(wake_reader.try_acquire_for(std::chrono::seconds{30}));
    }
  }
  CHECK((received == sent));
}

TEST_CASE("a message survives encoding, and every truncation of it is refused") {
  RunCall call{.call = CallId{7}, .time_limit = std::chrono::seconds{2}, .at_most_once = true};
  call.arguments.push_back({.value = {.bytes = "abc", .references = {{{NodeId{2}, Slot{1024}}, 9}}}});
  const std::string bytes = wire::encode(call);
  const auto decoded = wire::decode<RunCall>(bytes);
  CHECK(decoded.arguments.at(0).value.bytes == "abc");
  CHECK(decoded.arguments.at(0).value.references == call.arguments[0].value.references);
  CHECK((decoded.time_limit == call.time_limit && decoded.at_most_once && !decoded.actor));
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    CHECK_THROWS_AS(wire::decode<RunCall>(std::string_view{bytes}.substr(0, size)), InvalidData);
  }
  CHECK_THROWS_AS(wire::decode<RunCall>(bytes + "x"), InvalidData);
}

TEST_CASE("a frame is taken only when whole, and refused by its header when too large") {
  std::string stream;
  append_frame(stream, {.to = head_address, .kind = kind_of<Watch>, .body = std::string(2000, 'x')});
  std::string_view part = std::string_view{stream}.substr(0, 100);
  CHECK_FALSE(take_frame(part));
  CHECK_THROWS_AS(take_frame(part, 1024), LimitExceeded);
  std::string_view whole = stream;
  CHECK(take_frame(whole).value().body.size() == 2000);
  CHECK(whole.empty());
}

}  // namespace
}  // namespace troupe::detail
