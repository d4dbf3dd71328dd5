// What TLS costs: the same two nodes on loopback, with it and without.

#include <troupe/actors/cluster.hpp>

#include <string>

#include "private_folder.hpp"
#include "system/crypto.hpp"
#include "workloads.hpp"

namespace troupe::bench {
namespace {

void measure_link(const Registry& code, bool require_tls, Figures& figures) {
  const detail::PrivateFolder state{detail::temporary_folder()};
  const NetworkOptions network{.token = detail::random_bytes(32), .require_tls = require_tls};
  const NodeOptions node{.cpus = 1, .store_bytes = std::uint64_t{1} << 30U};
  const Runtime runtime =
      start_head(code, {.network = network, .node = node, .state_folder = state.name() + "/head"});
  const Member member{code, {runtime.address(), network, node, state.name() + "/member"}};
  const std::string prefix = require_tls ? "tls_" : "clear_";

  const auto counter = runtime.spawn<Counter>({.node = member.node()});
  require(counter.call<&Counter::add>(1).get() == 1, "the first call");
  figures.add(prefix + "actor_calls_sync_per_s", rate([&] { counter.call<&Counter::add>(1).get(); }));
  figures.add(prefix + "actor_calls_async_per_s",
              rate([&] { pipelined(1000, [&](int) { return counter.call<&Counter::add>(1); }); }, 1000));

  const Array<std::uint8_t> large{std::vector<std::uint8_t>(std::size_t{64} << 20U, 1)};
  const auto pass_large = [&] {
    require(runtime.call<first_byte>({.node = member.node()}, runtime.put(large)).get() == 1,
            "a large value");
  };
  figures.add(prefix + "put_pass_64mib_gib_per_s", rate(pass_large, 1.0 / 16));
}

}  // namespace

void measure_encryption(const Registry& code, Figures& figures) {
  for (const bool require_tls : {false, true}) measure_link(code, require_tls, figures);
}

}  // namespace troupe::bench
