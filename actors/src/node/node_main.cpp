#include "node/node_main.hpp"

#include <troupe/gpu/discovery.hpp>

#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <csignal>
#include <cstdio>
#include <filesystem>

#include "head/head.hpp"
#include "head/placement.hpp"
#include "node/actor_host.hpp"
#include "node/block_store.hpp"
#include "node/device_owner.hpp"
#include "node/node.hpp"
#include "node/process_launcher.hpp"

namespace troupe::detail {
namespace {

void take_gpus(const GpuDeal& deal, NodeInfo& info) {
  gpu::Inventory inventory = gpu::discover();
  info.why_no_gpus = inventory.gpus.empty() ? inventory.why_empty : "The visible GPUs went to other nodes.";
  std::erase_if(inventory.gpus,
                [&](const gpu::GpuInfo& gpu) { return std::ranges::count(deal.taken, gpu.uuid) > 0; });
  for (std::size_t i = deal.first; i < inventory.gpus.size(); i += deal.among)
    info.gpus.push_back(inventory.gpus[i].uuid);
}

NodeInfo describe_node(const NodeSettings& settings) {
  NodeInfo info = settings.info;
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), host.size() - 1);
  info.host = host.data();
  info.pid = getpid();
  info.why_no_gpus = "The node was started without GPUs.";
  if (settings.gpu_deal) take_gpus(*settings.gpu_deal, info);
  if (!info.gpus.empty()) info.why_no_gpus.clear();
  info.capacity.gpus = static_cast<double>(info.gpus.size());
  return info;
}

/// A node holds four descriptors for each worker.
void allow_many_descriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

[[noreturn]] void serve_as_node(const NodeSettings& settings) {
  const NodeId id = settings.info.id;
  Fd private_listener{node_descriptor::private_listener};
  Fd network_listener{settings.has_network_listener ? node_descriptor::network_listener : -1};
  const JoinNode self{describe_node(settings),
                      endpoint_of(network_listener ? network_listener : private_listener)};
  const Fd arena_file = shared_memory("troupe-store", settings.store_bytes);
  const Mapping arena{arena_file, settings.store_bytes, Access::ReadWrite};
  Welcome welcome;
  welcome.folder = settings.folder;
  welcome.arena_path = path_for_others(arena_file);
  welcome.arena_bytes = arena.size();
  welcome.locality = settings.locality;

  const Bell head_lost;
  ProcessLauncher launcher{settings.folder, endpoint_of(private_listener)};
  ActorHost host{{id, settings.secret, settings.head_endpoint, std::move(private_listener),
                  std::move(network_listener), [&] { head_lost.ring(); }}};
  if (id == head_node) {
    host.spawn(Slot::Head,
               [](Transport& out, Clock& clock) { return std::make_unique<HeadActor>(out, clock); });
    host.spawn(Slot::Placement,
               [](Transport& out, Clock& clock) { return std::make_unique<PlacementActor>(out, clock); });
  }
  host.spawn(Slot::Node, [&](Transport& out, Clock& clock) {
    return std::make_unique<NodeActor>(out, clock, launcher, self, welcome);
  });
  host.spawn(
      Slot::Store,
      [&](Transport& out, Clock& /*clock*/) {
        return std::make_unique<BlockStoreActor>(out, std::span{arena.data(), arena.size()},
                                                 settings.spill_folder);
      },
      ActorHost::Blocks::OnDisk);
  for (std::uint32_t i = 0; i < self.info.gpus.size(); ++i) {
    host.spawn(device_owner_address(id, i).slot, [&, i](Transport& out, Clock& /*clock*/) {
      return std::make_unique<DeviceOwnerActor>(out, self.info.gpus[i]);
    });
  }
  launcher.start(host.outside_transport());
  host.start();

  std::array<pollfd, 2> endings{{{.fd = node_descriptor::lifeline, .events = POLLIN},
                                 {.fd = head_lost.descriptor(), .events = POLLIN}}};
  while (poll(endings.data(), endings.size(), -1) <= 0) {
  }
  launcher.stop();
  std::error_code ignored;
  std::filesystem::remove_all(settings.spill_folder, ignored);
  if (endings[0].revents != 0) std::filesystem::remove_all(settings.folder, ignored);
  _exit(0);  // The program's static destructors are none of a node's business.
}

}  // namespace

void run_node() {
  prctl(PR_SET_NAME, "troupe-node");
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  allow_many_descriptors();
  try {
    serve_as_node(wire::decode<NodeSettings>(
        read_all(Fd{node_descriptor::settings}, "cannot read the node's settings")));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "troupe: a node cannot start: %s\n", error.what());
    _exit(1);
  }
}

}  // namespace troupe::detail
