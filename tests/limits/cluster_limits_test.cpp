// Messages, values and requests past the limits in docs/limits.md.

#include <troupe/train/train.hpp>

#include "cap.hpp"
#include "cluster/job.hpp"
#include "network/handshake.hpp"
#include "protocol/frame.hpp"
#include "support/cluster.hpp"

#include <sys/mman.h>
#include <sys/socket.h>
#include <catch2/catch.hpp>

namespace troupe::testing {
namespace {

namespace wire = detail::wire;
using Catch::Contains;

struct Idler {};

struct Nested {
  std::vector<Nested> inner;
  MSGPACK_DEFINE(inner)
};

}  // namespace

void register_code(Registry& code) {
  code.add_actor<Idler>("Idler");
  train::add_to(code);
}

TEST_CASE("the cap on memory holds", "[limits]") {
#ifndef __SANITIZE_ADDRESS__
  CHECK(refusal_of([] { std::ignore = std::string(64 << 20U, 'x'); }) == "it ran out of memory");
#endif
  CHECK(refusal_of([] { std::ignore = std::string(16 << 20U, 'x'); }) == "it was accepted");
}

TEST_CASE("a message is refused for the size that it declares", "[limits]") {
  const std::string huge = wire::encode(std::uint32_t{detail::largest_frame + 1}) + std::string(20, '\0');
  std::string_view stream = huge;
  CHECK_THAT(refusal_of([&] { detail::take_frame(stream); }), Contains("past the limit"));
  CHECK_THAT(refusal_of([&] { wire::decode<detail::Log>(huge); }), Contains("counts more elements"));

  std::array<int, 2> ends{};
  REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
  const detail::Fd near{ends[0]};
  const detail::Fd far{ends[1]};
  detail::write_all(far, "Troupe\r\n" + wire::encode(detail::protocol_version) + std::string(32, 'n') + huge,
                    "cannot write");
  CHECK_THAT(refusal_of([&] { detail::accept_handshake(near, "a token", {}); }), Contains("size limit"));
}

TEST_CASE("a value, a name or a group past its limit is refused", "[limits]") {
  const Runtime runtime = start_cluster();

  constexpr std::size_t size = (std::size_t{4} << 30U) + 1;
  void* zeros = mmap(nullptr, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(zeros != MAP_FAILED);
  const Array<char> large{{static_cast<const char*>(zeros), size}, nullptr};
  CHECK_THAT(refusal_of([&] { std::ignore = runtime.put(large); }), Contains("4 GiB"));
  munmap(zeros, size);

  const std::vector futures(1'000'001, runtime.put(1));
  CHECK_THAT(refusal_of([&] { std::ignore = runtime.put(futures); }, 64), Contains("limit"));

  Nested deep;
  for (int level = 0; level < 100; ++level) deep = Nested{{deep}};
  CHECK_THAT(refusal_of([&] { runtime.put(deep).get(); }), Contains("128 levels"));

  CHECK_THAT(refusal_of([&] { runtime.spawn<Idler>({.name = std::string(1025, 'n')}); }),
             Contains("1024 bytes"));
  const GroupOptions group{.bundles = std::vector(10'001, Resources{.cpus = 1})};
  CHECK_THAT(refusal_of([&] { std::ignore = runtime.reserve(group); }), Contains("10000"));
  CHECK_THAT(refusal_of([&] { runtime.spawn<Idler>({.cpus = 2e12}); }), Contains("1000000000000"));
  CHECK_THAT(refusal_of([] { start_cluster({.nodes = 257}); }), Contains("256"));
}

TEST_CASE("a job's request past a limit is refused", "[limits]") {
  const auto refusal = [](const std::string& request) {
    return refusal_of([&] { std::ignore = cli::parse_job_request(request); });
  };
  CHECK_THAT(refusal(std::string(1 << 20U, '[')), Contains("8 deep"));
  CHECK_THAT(refusal("[" + repeated("{},", 300'000) + "{}]"), Contains("100 JSON objects"));
  CHECK_THAT(refusal(R"({"entrypoint": ")" + std::string(100'001, 'x') + R"("})"), Contains("100000"));
  CHECK_THAT(refusal(R"({"entrypoint": "true", "submission_id": ")" + std::string(201, 'x') + R"("})"),
             Contains("200"));
}

}  // namespace troupe::testing
