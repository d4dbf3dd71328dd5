#include "system/tls_stream.hpp"

#include <troupe/runtime/error.hpp>

#include <catch2/catch.hpp>

#include <utility>

namespace troupe::detail {
namespace {

struct TlsEnd {
  void send(std::string_view plaintext) { stream.send(plaintext, outgoing); }

  void deliver_to(TlsEnd& other, std::size_t piece = SIZE_MAX) {
    const std::string bytes = std::exchange(outgoing, {});
    for (std::size_t done = 0; done < bytes.size(); done += piece)
      other.stream.receive(std::string_view{bytes}.substr(done, piece), other.received, other.outgoing);
  }

  TlsStream stream;
  std::string outgoing;
  std::string received;
};

struct TlsPair {
  void exchange(std::size_t piece = SIZE_MAX) {
    client.send({});
    while (!client.outgoing.empty() || !server.outgoing.empty()) {
      client.deliver_to(server, piece);
      server.deliver_to(client, piece);
    }
  }

  TlsEnd client{TlsStream{TlsStream::Role::Client, "a key"}};
  TlsEnd server{TlsStream{TlsStream::Role::Server, "a key"}};
};

TEST_CASE_METHOD(TlsPair, "a TLS stream carries bytes both ways, in pieces of any size", "[TLS-1]") {
  const std::size_t piece = GENERATE(1, 7, 16'384, 1'000'000);
  client.send("early call");
  server.send("early answer");
  CHECK_FALSE(client.stream.is_established());
  exchange(piece);
  CHECK((client.stream.is_established() && server.stream.is_established()));

  const std::string large(50'000, 'x');
  client.send(large);
  CHECK_THAT(client.outgoing, !Catch::Contains("xxxxxxxx"));
  exchange(piece);
  CHECK(server.received == "early call" + large);
  CHECK(client.received == "early answer");
}

TEST_CASE_METHOD(TlsPair, "a TLS stream needs the same key at both ends", "[TLS-1]") {
  server.stream = TlsStream{TlsStream::Role::Server, "another key"};
  client.send("secret");
  CHECK_THROWS_WITH(exchange(), Catch::Contains("the TLS handshake has failed"));
  CHECK_THROWS_AS(server.deliver_to(client), InvalidData);
  CHECK(server.received.empty());
  CHECK_THROWS_AS(TlsStream(TlsStream::Role::Client, ""), InvalidArgument);
}

TEST_CASE_METHOD(TlsPair, "an altered, shortened or repeated record ends a TLS stream", "[TLS-1]") {
  exchange();
  client.send("first");
  const std::string first = client.outgoing;
  client.send("second");
  client.send("third");
  SECTION("altered") { client.outgoing[first.size() + 8] ^= 1; }
  SECTION("shortened") { client.outgoing.erase(first.size() + 8, 1); }
  SECTION("repeated") { client.outgoing.insert(0, first); }
  CHECK_THROWS_AS(exchange(), InvalidData);
  CHECK(server.received == "first");
  CHECK_THROWS_AS(server.send("more"), InvalidData);
}

TEST_CASE_METHOD(TlsPair, "a TLS stream changes its keys as it goes") {
  client.stream = TlsStream{TlsStream::Role::Client, "a key", 2};
  exchange();
  std::vector<std::size_t> sizes;
  for (const char* letter : {"a", "b", "c", "d", "e"}) {
    client.send(letter);
    sizes.push_back(client.outgoing.size());
    exchange(1);
  }
  CHECK(server.received == "abcde");
  CHECK((sizes[2] > sizes[1] && sizes[3] == sizes[1] && sizes[4] == sizes[2]));
}

}  // namespace
}  // namespace troupe::detail
