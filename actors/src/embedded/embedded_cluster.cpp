#include "embedded/embedded_cluster.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "embedded/machine_share.hpp"
#include "node/thread_node.hpp"
#include "protocol/demand.hpp"
#include "protocol/status_page.hpp"
#include "protocol/wire.hpp"
#include "system/crypto.hpp"
#include "system/socket.hpp"

namespace troupe::detail {
namespace {

constexpr int max_embedded_nodes = 256;
constexpr std::size_t max_gpus_per_node = 256;
constexpr std::uint64_t smallest_store = std::uint64_t{1} << 20U;
/// The program starts twice in a row: as node 1, and then as the head.
constexpr std::chrono::seconds node_join_timeout{120};
constexpr std::chrono::seconds node_exit_timeout{5};

std::size_t node_count(const StartOptions& options) {
  const std::size_t described = options.node_options.size();
  const int count = options.nodes.value_or(static_cast<int>(std::max<std::size_t>(described, 1)));
  if (count < 1 || count > max_embedded_nodes) {
    throw InvalidArgument{fmt::format("`nodes` is {}; it must be from 1 to {}", count, max_embedded_nodes)};
  }
  if (described > 1 && std::cmp_not_equal(described, count)) {
    throw InvalidArgument{fmt::format(
        "`nodes` is {}, but `node_options` has {} entries; give one for each node, or one for all", count,
        described)};
  }
  return static_cast<std::size_t>(count);
}

/// Empty for none.
std::string durable_folder_in(const std::string& state_folder) {
  return state_folder.empty() ? "" : std::filesystem::absolute(state_folder) / "durable";
}

}  // namespace

Duration checked_head_grace(Duration grace) {
  if (grace < Duration::zero()) throw InvalidArgument{"`head_grace` is negative; it must be at least 0"};
  return grace;
}

EmbeddedCluster::EmbeddedCluster(std::shared_ptr<const WorkerProgram> program, int error_output)
    : program_{std::move(program)}, error_output_{error_output}, folder_{temporary_folder()} {}

EmbeddedCluster::EmbeddedCluster(const CodeTable& code, int error_output, const StartOptions& options)
    : EmbeddedCluster{nullptr, error_output} {
  const NodeOptions node = options.node_options.empty() ? NodeOptions{} : options.node_options.front();
  if (node_count(options) != 1 || options.tcp || (node.gpus && !node.gpus->empty())) {
    throw InvalidArgument{
        "with `worker_threads` there is one node and no GPU, so `nodes`, `tcp` and `gpus` cannot ask for "
        "more"};
  }
  if (node.memory_limit)
    throw InvalidArgument{"with `worker_threads` no worker can be stopped, so `memory_limit` cannot be set"};
  if (options.head_grace)
    throw InvalidArgument{
        "with `worker_threads` the head is a part of this process, so `head_grace` cannot be set"};
  NodeSettings settings = settings_for(node);
  settings.cluster.locality = options.locality.value_or(true);
  settings.folders.durable = durable_folder_in(options.state_folder);
  thread_node_ = std::make_unique<ThreadNode>(code, settings, folder_, make_spill_folder(node), error_output);
  has_head_ = true;
}

EmbeddedCluster::EmbeddedCluster(std::shared_ptr<const WorkerProgram> program, int error_output,
                                 const StartOptions& options)
    : EmbeddedCluster{std::move(program), error_output} {
  planned_nodes_ = node_count(options);
  own_cluster_ = {.token = random_bytes(32),
                  .locality = options.locality.value_or(true),
                  .head_grace = checked_head_grace(options.head_grace.value_or(default_head_grace))};
  tcp_ = options.tcp;
  durable_folder_ = durable_folder_in(options.state_folder);
  std::vector<NodeOptions> nodes = options.node_options;
  nodes.resize(planned_nodes_, nodes.empty() ? NodeOptions{} : nodes.front());
  GpuAssignment assignment{.stride = 0};
  for (const NodeOptions& node : nodes) {
    if (node.gpus) assignment.taken.insert(assignment.taken.end(), node.gpus->begin(), node.gpus->end());
    assignment.stride += node.gpus ? 0 : 1;
  }
  for (const NodeOptions& node : nodes) {
    add_node(node, node.gpus ? std::nullopt : std::optional{assignment});
    assignment.first += node.gpus ? 0 : 1;
  }
}

EmbeddedCluster::~EmbeddedCluster() { stop(); }

void EmbeddedCluster::stop(Time deadline) {
  thread_node_.reset();
  // Shutting the socket down works even if a fork of this process holds a copy.
  for (const Node& node : nodes_) shutdown(node.lifeline.get(), SHUT_WR);
  Time give_up = std::min(deadline, std::chrono::steady_clock::now() + node_exit_timeout);
  const auto milliseconds_left = [&] {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(give_up - std::chrono::steady_clock::now());
    return static_cast<int>(std::max<std::int64_t>(left.count(), 0));
  };
  for (const Node& node : nodes_) {
    std::array<char, 4096> keepalives{};
    while (!node.child.await_exit(milliseconds_left()) &&
           // NOLINTNEXTLINE(*.BlockInCriticalSection): it does not block.
           recv(node.lifeline.get(), keepalives.data(), keepalives.size(), MSG_DONTWAIT) > 0) {
      give_up = std::min(deadline, std::chrono::steady_clock::now() + node_exit_timeout);
    }
  }
  nodes_.clear();
  peer_sockets_.clear();
}

std::string EmbeddedCluster::endpoint() const {
  if (thread_node_) return thread_node_->endpoint();
  return fmt::format("/proc/{}/fd/{}", nodes_.front().child.pid(), node_descriptor::private_socket_file);
}

EmbeddedCluster::Node& EmbeddedCluster::nth_node(std::size_t index) {
  return *std::next(nodes_.begin(), static_cast<std::ptrdiff_t>(index));
}

Child& EmbeddedCluster::process(std::size_t index) { return nth_node(index).child; }

bool EmbeddedCluster::was_drained(std::size_t index) {
  char mark = 0;
  return recv(nth_node(index).lifeline.get(), &mark, 1, MSG_DONTWAIT) == 1 && mark == drained_mark;
}

NodeSettings EmbeddedCluster::settings_for(const NodeOptions& options) {
  const MachineShare machine = machine_share();
  const auto cores = static_cast<std::size_t>(machine.cpus);
  const std::size_t cpu_share = (cores / planned_nodes_) + (nodes_.size() < cores % planned_nodes_ ? 1 : 0);
  const Resources capacity{
      .cpus = options.cpus.value_or(static_cast<double>(std::max<std::size_t>(cpu_share, 1))),
      .memory = options.memory.value_or(machine.memory / planned_nodes_),
      .custom = options.resources};
  Amounts::from(capacity);  // For its checks.
  const std::uint64_t store_bytes =
      options.store_bytes.value_or(std::max(capacity.memory / 10 * 3, smallest_store));
  if (store_bytes < smallest_store) {
    throw InvalidArgument{
        fmt::format("`store_bytes` is {}; it must be at least {}", store_bytes, smallest_store)};
  }
  if (options.memory_limit && *options.memory_limit < smallest_memory_limit) {
    throw InvalidArgument{fmt::format("`memory_limit` is {} bytes; it must be at least {}",
                                      *options.memory_limit, smallest_memory_limit)};
  }

  const std::vector<std::string> gpus = options.gpus.value_or(std::vector<std::string>{});
  if (gpus.size() > max_gpus_per_node) {
    throw InvalidArgument{
        fmt::format("`gpus` has {} entries; the limit is {}", gpus.size(), max_gpus_per_node)};
  }
  for (const std::string& uuid : gpus) {
    if (uuid.empty() || uuid.find(',') != std::string::npos) {
      throw InvalidArgument{fmt::format("`gpus` has the entry '{}'; each must be one GPU's UUID", uuid)};
    }
    if (std::ranges::count(listed_gpus_, uuid) > 0) {
      throw InvalidArgument{fmt::format("`gpus` lists {} twice; a GPU has one owner", uuid)};
    }
    listed_gpus_.push_back(uuid);
  }
  NodeSettings settings;
  settings.info.labels = options.labels;
  settings.info.capacity = capacity;
  settings.info.gpus = gpus;
  settings.store_bytes = store_bytes;
  settings.memory_limit = options.memory_limit;
  settings.gpu_store_bytes = options.gpu_store_bytes;
  return settings;
}

PrivateFolder& EmbeddedCluster::make_spill_folder(const NodeOptions& options) {
  return scratch_folders_.emplace_back(
      options.spill_folder.empty() ? temporary_folder() : std::filesystem::path{options.spill_folder});
}

NodeId EmbeddedCluster::add_node(const NodeOptions& options, const std::optional<GpuAssignment>& assignment) {
  if (thread_node_) throw Unsupported{"with `worker_threads` there is one node, and no other can be added"};
  if (!own_cluster_)
    throw Unsupported{"add_node is for an embedded cluster; nodes join a standalone one as a Member"};
  const NodeId id{static_cast<std::uint32_t>(nodes_.size() + 1)};
  HeldListener peers = tcp_ ? HeldListener{.socket = listen_at("127.0.0.1:0")}
                            : folder_.listen("node" + troupe::to_string(id) + ".peers");
  const std::string endpoint = tcp_ ? endpoint_of(peers.socket) : path_for_others(peers.file);
  if (id == head_node) own_cluster_->head_endpoint = endpoint;
  start_node(options, {id, *own_cluster_, std::move(peers.socket), endpoint}, assignment);
  peer_sockets_.push_back(std::move(peers.file));
  return id;
}

void EmbeddedCluster::start_node(const NodeOptions& options, NodeBootstrap bootstrap,
                                 const std::optional<GpuAssignment>& assignment) {
  NodeSettings settings = settings_for(options);
  // The sockets listen from now on, so nobody has to wait for the node before connecting.
  const HeldListener private_listener = folder_.listen("node" + std::to_string(nodes_.size() + 1));
  PrivateFolder& spill = make_spill_folder(options);
  settings.folders.sockets = folder_.name();
  settings.folders.spill = spill.name();
  settings.folders.durable =
      bootstrap.state_folder.empty() ? durable_folder_ : durable_folder_in(bootstrap.state_folder);
  settings.info.id = bootstrap.id;
  settings.gpu_assignment = assignment;
  settings.cluster = std::move(bootstrap.cluster);
  settings.endpoint = std::move(bootstrap.endpoint);
  has_head_ = has_head_ || bootstrap.id == head_node;
  if (!bootstrap.state_folder.empty()) {
    // A member's copies are apart from the head's files, which may be on the same machine and must stay.
    const std::filesystem::path state = std::filesystem::absolute(bootstrap.state_folder);
    settings.folders.state = state;
    settings.folders.bundles = state / (bootstrap.id == head_node ? "bundles" : "bundles/copies");
    std::error_code reported_below;
    std::filesystem::create_directories(settings.folders.bundles, reported_below);
    settings.folders.bundle_scratch = scratch_folders_.emplace_back(settings.folders.bundles).name();

    // A node and its parent remove each other's folders. If both were killed, the next start does.
    const std::filesystem::path records = state / "temporary";
    PrivateFolder::remove_abandoned(records);
    folder_.record_in(records);
    for (PrivateFolder& folder : scratch_folders_) folder.record_in(records);
  }

  const Fd settings_file = shared_memory_with("troupe-settings", wire::encode(settings));
  auto [lifeline, far_end] = socket_pair();
  const Fd nothing = open_file("/dev/null", Access::ReadWrite);

  Spawn spawn{.executable = program_->held_path(),
              .arguments = program_->arguments,
              .environment = current_environment(),
              .descriptors = {{STDIN_FILENO, nothing.get()},
                              {STDOUT_FILENO, nothing.get()},
                              {node_descriptor::lifeline, far_end.get()},
                              {node_descriptor::settings, settings_file.get()},
                              {node_descriptor::private_listener, private_listener.socket.get()},
                              {node_descriptor::private_socket_file, private_listener.file.get()},
                              {node_descriptor::socket_folder, folder_.descriptor()},
                              {node_descriptor::spill_folder, spill.descriptor()},
                              {node_descriptor::peer_listener, bootstrap.listener.get()}}};
  spawn.descriptors[STDERR_FILENO] = fcntl(error_output_, F_GETFD) < 0 ? nothing.get() : error_output_;
  program_->libraries.link_replaced(spawn, folder_.path() + "/libraries");
  spawn.set_variable(role_variable, "node");
  nodes_.emplace_back(spawn, std::move(lifeline));
  spill.close();
}

void EmbeddedCluster::await_joining(std::size_t index) {
  Node& node = nth_node(index);
  const bool spoke = await_readable(node.lifeline, std::chrono::steady_clock::now() + node_join_timeout);
  char joined = 0;
  if (spoke && recv(node.lifeline.get(), &joined, 1, MSG_DONTWAIT) == 1) return;
  const std::string ending = node.child.await_exit(spoke ? 1000 : 0) ? node.child.finish() : "took too long";
  throw Disconnected{"a node " + ending + " before it joined. It is " + program_->path.string() +
                     " started again, and must reach serve_if_worker and then the head"};
}

}  // namespace troupe::detail
