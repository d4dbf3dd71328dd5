#include "node/node_main.hpp"

#include <troupe/gpu/discovery.hpp>

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <filesystem>

#include "bundle/bundle_store.hpp"
#include "monitoring/inspector.hpp"
#include "monitoring/monitor.hpp"
#include "node/actor_host.hpp"
#include "node/block_store.hpp"
#include "node/device_owner.hpp"
#include "node/head_supervisor.hpp"
#include "node/node.hpp"
#include "node/process_launcher.hpp"
#include "node/spill_files.hpp"
#include "services/actor_logs.hpp"
#include "services/state_store.hpp"
#include "services/topic_broker.hpp"

namespace troupe::detail {
namespace {

constexpr std::string_view head_was_stopped = "the head was stopped";

void take_gpus(const GpuAssignment& assignment, NodeInfo& info) {
  gpu::Inventory inventory = gpu::discover();
  info.why_no_gpus = inventory.gpus.empty() ? inventory.why_empty : "The visible GPUs went to other nodes.";
  std::erase_if(inventory.gpus,
                [&](const gpu::GpuInfo& gpu) { return std::ranges::count(assignment.taken, gpu.uuid) > 0; });
  for (std::size_t i = assignment.first; i < inventory.gpus.size(); i += assignment.stride)
    info.gpus.push_back(inventory.gpus[i].uuid);
}

NodeInfo describe_node(const NodeSettings& settings) {
  NodeInfo info = settings.info;

  info.host = host_name();
  info.pid = getpid();
  info.why_no_gpus = "The node was started without GPUs.";
  if (settings.gpu_assignment) take_gpus(*settings.gpu_assignment, info);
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

/// A node outlives a killed parent for a while. This lock, like those on the folders that it inherits, keeps
/// the next parent from removing the folder.
Fd lock_bundle_scratch(const NodeFolders& folders) {
  Fd folder{open(folders.bundle_scratch.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
  if (folder) flock(folder.get(), LOCK_SH | LOCK_NB);
  return folder;
}

/// How the node's actors reach its main thread and its parent.
class ProcessNodeHost final : public NodeHost {
 public:
  explicit ProcessNodeHost(PrivateFolder& sockets) : sockets_{sockets} {}

  void restore_socket_folder() override { sockets_.restore(); }
  void on_joined() override { send(node_descriptor::lifeline, "", 1, MSG_NOSIGNAL); }
  void on_drained() override {
    send(node_descriptor::lifeline, &drained_mark, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
    ending.notify();
  }
  void on_left(const std::string& why, const ClusterConfig& cluster) const {
    // An embedded node's program has been told already.
    if (cluster.standalone && !cluster.visitor && why != head_was_stopped)
      std::fprintf(stderr, "troupe: %s\n", why.c_str());
    ending.notify();
  }

  EventFd ending;

 private:
  PrivateFolder& sockets_;
};

/// Decides when a node ends. SIGTERM and SIGINT do not end it: Slurm and service managers send them to every
/// process at once, and a program may need the cluster a little longer, to save its work. The process that
/// started the node ends it.
class NodeEnding {
 public:
  /// Before any thread starts.
  NodeEnding() {
    sigset_t signals;
    sigemptyset(&signals);
    for (const int number : {SIGTERM, SIGINT}) sigaddset(&signals, number);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    signals_ = Fd::checked(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK), "cannot watch for signals");
  }

  /// Returns whether the node's parent ended it, rather than `node_host`.
  bool await(const ProcessNodeHost& node_host, ProcessLauncher& launcher) {
    // A fork of the parent keeps the lifeline open past the parent's death.
    const Fd parent{static_cast<int>(syscall(SYS_pidfd_open, getppid(), 0))};
    std::array<pollfd, 4> events{{{.fd = node_descriptor::lifeline, .events = POLLIN},
                                  {.fd = parent.get(), .events = POLLIN},
                                  {.fd = node_host.ending.descriptor(), .events = POLLIN},
                                  {.fd = signals_.get(), .events = POLLIN}}};
    const auto by_parent = [&] { return events[0].revents != 0 || events[1].revents != 0; };
    while (!by_parent() && events[2].revents == 0) {
      poll(events.data(), events.size(), -1);
      take_signal(launcher);
    }
    return by_parent();
  }

  /// A standalone node's parent ends at once on a signal. If that went to all, programs get some time.
  void linger(const ProcessNodeHost& node_host, ProcessLauncher& launcher, bool is_head) {
    const Time start = std::chrono::steady_clock::now();
    std::array<pollfd, 2> events{
        {{.fd = node_host.ending.descriptor(), .events = POLLIN}, {.fd = signals_.get(), .events = POLLIN}}};
    while (events[0].revents == 0 && (is_head ? launcher.has_programs() : launcher.has_workers())) {
      const bool to_all = signalled_ && *signalled_ + longest_stay > start;
      if (std::chrono::steady_clock::now() > start + (to_all ? longest_stay : time_for_signal)) return;
      send(node_descriptor::lifeline, "", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
      poll(events.data(), events.size(), 50);
      take_signal(launcher);
    }
  }

 private:
  static constexpr Duration time_for_signal = std::chrono::milliseconds{500};
  static constexpr Duration longest_stay = std::chrono::seconds{30};  ///< Slurm's default KillWait.
  static constexpr Duration time_for_workers = std::chrono::seconds{5};

  void take_signal(ProcessLauncher& launcher) {
    signalfd_siginfo taken{};
    if (::read(signals_.get(), &taken, sizeof taken) <= 0) return;
    launcher.spare_workers_until(signalled_.emplace(std::chrono::steady_clock::now()) + time_for_workers);
  }

  Fd signals_;
  std::optional<Time> signalled_;
};

void spawn_storage(ActorHost& host, const NodeSettings& settings, const Mapping& arena,
                   SpillFiles& spill_files) {
  const NodeFolders& folders = settings.folders;
  host.spawn(
      Slot::Store,
      [&](Transport& out, Clock& /*clock*/) {
        return std::make_unique<BlockStoreActor>(out, std::span{arena.data(), arena.size()}, &spill_files,
                                                 settings.cluster.visitor ? Relays::No : Relays::Yes);
      },
      ActorHost::Blocks::OnDisk);
  if (folders.bundles.empty()) return;
  host.spawn(
      Slot::BundleStore,
      [&](Transport& out, Clock& /*clock*/) {
        return std::make_unique<BundleStoreActor>(out, folders.bundles, folders.bundle_scratch);
      },
      ActorHost::Blocks::OnDisk);
}

void spawn_services(ActorHost& host, const NodeFolders& folders, const std::string& socket_folder,
                    Launcher& launcher) {
  host.spawn_with_rings(Slot::State, socket_folder, [&](Transport& out, Clock& clock) {
    return std::make_unique<StateStoreActor>(out, clock, [&] { return open_state_in(folders.durable); });
  });
  host.spawn(Slot::Topics,
             [](Transport& out, Clock& /*clock*/) { return std::make_unique<TopicBrokerActor>(out); });
  host.spawn(
      Slot::ActorLogs,
      [&](Transport& out, Clock& /*clock*/) {
        return std::make_unique<ActorLogsActor>(out,
                                                folders.state.empty() ? "" : folders.state + "/actor-logs",
                                                [&](const std::string& line) { launcher.log(line); });
      },
      ActorHost::Blocks::OnDisk);
  host.spawn(
      Slot::Monitor,
      [&](Transport& out, Clock& clock) {
        using Samples = MonitorActor::Samples;
        return std::make_unique<MonitorActor>(out, clock,
                                              folders.state.empty() ? Samples::Never : Samples::Periodically);
      },
      ActorHost::Blocks::OnDisk);
}

[[noreturn]] void serve_as_node(const Registry& code, const NodeSettings& settings) {
  NodeEnding ending;
  const NodeId id = settings.info.id;
  const ClusterConfig& cluster = settings.cluster;
  const NodeFolders& folders = settings.folders;
  PrivateFolder sockets{Fd{node_descriptor::socket_folder}, folders.sockets};
  PrivateFolder spill{Fd{node_descriptor::spill_folder}, folders.spill};
  SpillFiles spill_files{spill, spill_files_to_hold(false)};
  [[maybe_unused]] const Fd bundle_scratch_lock = lock_bundle_scratch(folders);
  Fd private_listener{node_descriptor::private_listener};
  const Fd private_socket_file{node_descriptor::private_socket_file};
  const std::string private_socket = path_for_others(private_socket_file);
  Fd peer_listener{node_descriptor::peer_listener};
  std::optional<HeadSupervisor> head;
  if (id == head_node) {
    head.emplace(WorkerProgram::own(code), HeadSettings{cluster.head_grace, folders.state, private_socket},
                 cluster.standalone ? std::exchange(peer_listener, {}) : Fd{}, sockets);
  }
  const JoinNode self{describe_node(settings), settings.endpoint, cluster.visitor};
  const Fd arena_file = shared_memory("troupe-store", settings.store_bytes);
  const Mapping arena{arena_file, settings.store_bytes, Access::ReadWrite};
  Welcome welcome;
  welcome.folder = sockets.path();
  welcome.arena_path = path_for_others(arena_file);
  welcome.arena_bytes = arena.size();
  welcome.locality = cluster.locality;
  welcome.needs_bundle = cluster.standalone;

  ProcessNodeHost node_host{sockets};
  PeerConnector connector{id, cluster, private_socket, folders.state};
  ProcessLauncher launcher{
      sockets.path(), private_socket, cluster.standalone ? cluster.token : "",
      cluster.standalone ? settings.endpoint.substr(0, settings.endpoint.rfind(':')) : ""};
  DirectConnections direct{sockets.path(), std::bind_front(&PeerConnector::dial_direct, &connector)};
  connector.set_direct_receiver(std::bind_front(&DirectConnections::hand_over, &direct));
  ActorHost host{{id, cluster.head_endpoint, std::move(private_listener),
                  [&](NodeId peer, const std::string& endpoint) { connector.dial(peer, endpoint); },
                  [&](const std::string& why) { node_host.on_left(why, cluster); },
                  [&](NodeId node) { connector.forget(node); }, &direct}};
  spawn_storage(host, settings, arena, spill_files);
  if (id == head_node) spawn_services(host, folders, sockets.path(), launcher);
  host.spawn(Slot::Node, [&](Transport& out, Clock& clock) {
    return std::make_unique<NodeActor>(out, clock, launcher, node_host, self, welcome);
  });
  host.spawn(
      Slot::Inspector,
      [&](Transport& out, Clock& clock) {
        return std::make_unique<InspectorActor>(out, clock, launcher, self.info.gpus);
      },
      ActorHost::Blocks::OnDisk);
  for (std::uint32_t i = 0; i < self.info.gpus.size(); ++i) {
    host.spawn(device_owner_at(id, i).slot, [&, i](Transport& out, Clock& clock) {
      return std::make_unique<DeviceOwnerActor>(out, clock, self.info.gpus[i], settings.gpu_store_bytes);
    });
  }
  launcher.start(host.outside_transport(), settings.memory_limit);
  connector.set_receiver(std::bind_front(&ActorHost::adopt, &host));
  host.start();
  if (peer_listener) connector.open(std::move(peer_listener));
  if (head) {
    head->start({[&](Fd link) { host.adopt(head_process, std::move(link), {Resumes::Yes}, std::nullopt); },
                 [&](Fd caller) { connector.admit(std::move(caller)); },
                 [&](const std::string& why) { host.leave(why); }});
  }

  const bool by_parent = ending.await(node_host, launcher);
  if (by_parent && cluster.standalone && !cluster.visitor)
    ending.linger(node_host, launcher, id == head_node);
  host.silence();  // Work that fails for what follows must not be told so: it goes to another node.
  head.reset();
  if (by_parent && id == head_node && cluster.standalone) {
    // Other nodes would otherwise wait for the head for their whole grace.
    host.leave(std::string{head_was_stopped});
    pollfd left{.fd = node_host.ending.descriptor(), .events = POLLIN};
    poll(&left, 1, 1000);
  }
  launcher.stop();
  spill_files.remove_folder();
  std::error_code ignored;
  std::filesystem::remove_all(folders.bundle_scratch, ignored);
  if (by_parent) sockets.remove();
  _exit(0);  // The program's static destructors are none of a node's business.
}

}  // namespace

void run_node(const Registry& code) {
  prctl(PR_SET_NAME, "troupe-node");
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  allow_many_descriptors();
  try {
    serve_as_node(code, wire::decode<NodeSettings>(
                            read_all(Fd{node_descriptor::settings}, "cannot read the node's settings")));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "troupe: a node cannot start: %s\n", error.what());
    _exit(1);
  }
}

}  // namespace troupe::detail
