#include "embedded/embedded_cluster.hpp"

#include <fmt/core.h>
#include <sched.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "protocol/demand.hpp"
#include "protocol/status_page.hpp"
#include "protocol/wire.hpp"

namespace troupe::detail {
namespace {

constexpr int most_embedded_nodes = 256;
constexpr std::size_t most_gpus_per_node = 256;
constexpr std::uint64_t smallest_store = std::uint64_t{1} << 20U;
constexpr int node_exit_patience_ms = 5000;

std::filesystem::path temporary_folder() {
  const char* chosen = std::getenv("TMPDIR");
  return std::filesystem::absolute(chosen != nullptr && *chosen != '\0' ? chosen : "/tmp");
}

/// A socket's whole path must fit in 107 bytes.
std::filesystem::path socket_folder() {
  const std::filesystem::path folder = temporary_folder();
  return folder.native().size() <= 70 ? folder : "/tmp";
}

std::size_t node_count(const StartOptions& options) {
  const std::size_t described = options.node_options.size();
  const int count = options.nodes.value_or(static_cast<int>(std::max<std::size_t>(described, 1)));
  if (count < 1 || count > most_embedded_nodes) {
    throw InvalidArgument{fmt::format("`nodes` is {}; it must be from 1 to {}", count, most_embedded_nodes)};
  }
  if (described > 1 && std::cmp_not_equal(described, count)) {
    throw InvalidArgument{fmt::format(
        "`nodes` is {}, but `node_options` has {} entries; give one for each node, or one for all", count,
        described)};
  }
  return static_cast<std::size_t>(count);
}

std::size_t machine_cpus() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0
             ? static_cast<std::size_t>(CPU_COUNT(&allowed))
             : static_cast<std::size_t>(sysconf(_SC_NPROCESSORS_ONLN));
}

std::uint64_t machine_memory() {
  return static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
}

std::string random_secret() {
  std::string secret(32, '\0');
  if (getrandom(secret.data(), secret.size(), 0) < 0) throw_errno("cannot draw the cluster's secret");
  return secret;
}

}  // namespace

PrivateFolder::PrivateFolder(const std::filesystem::path& parent)
    : path_{std::filesystem::absolute(parent) / "troupe-XXXXXX"} {
  const std::string action = "cannot make a folder in " + parent.string();
  if (mkdtemp(path_.data()) == nullptr) throw_errno(action);
}

PrivateFolder::~PrivateFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

EmbeddedCluster::EmbeddedCluster(std::vector<std::string> arguments, const StartOptions& options)
    : arguments_{std::move(arguments)},
      locality_{options.locality.value_or(true)},
      tcp_{options.tcp},
      planned_nodes_{node_count(options)},
      secret_{random_secret()},
      folder_{socket_folder()} {
  std::vector<NodeOptions> nodes = options.node_options;
  nodes.resize(planned_nodes_, nodes.empty() ? NodeOptions{} : nodes.front());
  GpuDeal deal{.among = 0};
  for (const NodeOptions& node : nodes) {
    if (node.gpus) deal.taken.insert(deal.taken.end(), node.gpus->begin(), node.gpus->end());
    deal.among += node.gpus ? 0 : 1;
  }
  for (const NodeOptions& node : nodes) {
    start_node(node, node.gpus ? std::nullopt : std::optional{deal});
    deal.first += node.gpus ? 0 : 1;
  }
}

EmbeddedCluster::~EmbeddedCluster() {
  // Shutting the socket down works even if a fork of this process holds a copy.
  for (const Node& node : nodes_) shutdown(node.lifeline.get(), SHUT_RDWR);
  for (const Node& node : nodes_) node.child.await_exit(node_exit_patience_ms);
}

std::string EmbeddedCluster::endpoint_of(NodeId node) const {
  return folder_.path() + "/node" + troupe::to_string(node);
}

NodeSettings EmbeddedCluster::settings_for(const NodeOptions& options) {
  const std::size_t index = nodes_.size();
  const std::size_t cpu_share =
      (machine_cpus() / planned_nodes_) + (index < machine_cpus() % planned_nodes_ ? 1 : 0);
  const Resources capacity{
      .cpus = options.cpus.value_or(static_cast<double>(std::max<std::size_t>(cpu_share, 1))),
      .memory = options.memory.value_or(machine_memory() / planned_nodes_),
      .custom = options.resources};
  Amounts::from(capacity);  // For its checks.
  const std::uint64_t store_bytes =
      options.store_bytes.value_or(std::max(capacity.memory / 10 * 3, smallest_store));
  if (store_bytes < smallest_store) {
    throw InvalidArgument{
        fmt::format("`store_bytes` is {}; it must be at least {}", store_bytes, smallest_store)};
  }

  const std::vector<std::string> gpus = options.gpus.value_or(std::vector<std::string>{});
  if (gpus.size() > most_gpus_per_node) {
    throw InvalidArgument{
        fmt::format("`gpus` has {} entries; the limit is {}", gpus.size(), most_gpus_per_node)};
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
  const std::filesystem::path spill_parent =
      options.spill_folder.empty() ? temporary_folder() : std::filesystem::path{options.spill_folder};
  return {.info = {.id = NodeId{static_cast<std::uint32_t>(index + 1)},
                   .labels = options.labels,
                   .capacity = capacity,
                   .gpus = gpus},
          .store_bytes = store_bytes,
          .folder = folder_.path(),
          .spill_folder = spill_folders_.emplace_back(spill_parent).path(),
          .head_endpoint = head_endpoint_,
          .secret = secret_,
          .has_network_listener = tcp_,
          .locality = locality_};
}

NodeId EmbeddedCluster::start_node(const NodeOptions& options, const std::optional<GpuDeal>& deal) {
  NodeSettings settings = settings_for(options);
  settings.gpu_deal = deal;
  const NodeId id = settings.info.id;

  // The sockets listen from now on, so nobody has to wait for the node before connecting.
  const Fd private_listener = listen_at(endpoint_of(id));
  const Fd network_listener = tcp_ ? listen_at("127.0.0.1:0") : Fd{};
  if (id == head_node) head_endpoint_ = detail::endpoint_of(tcp_ ? network_listener : private_listener);

  const Fd settings_file = shared_memory("troupe-settings", 0);
  write_all(settings_file, wire::encode(settings), "cannot write a node's settings");
  lseek(settings_file.get(), 0, SEEK_SET);
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw_errno("cannot make a socket");
  Fd lifeline{ends[0]};
  const Fd far_end{ends[1]};
  const Fd nothing = open_file("/dev/null", Access::ReadWrite);

  Spawn spawn{.executable = "/proc/self/exe",
              .arguments = arguments_,
              .environment = current_environment(),
              .descriptors = {{STDIN_FILENO, nothing.get()},
                              {STDOUT_FILENO, nothing.get()},
                              {node_descriptor::lifeline, far_end.get()},
                              {node_descriptor::settings, settings_file.get()},
                              {node_descriptor::private_listener, private_listener.get()}}};
  if (tcp_) spawn.descriptors[node_descriptor::network_listener] = network_listener.get();
  spawn.set_variable(role_variable, "node");
  nodes_.emplace_back(spawn, std::move(lifeline));
  return id;
}

void EmbeddedCluster::check_running(NodeId node, std::chrono::milliseconds grace) {
  Child& child = std::next(nodes_.begin(), static_cast<std::ptrdiff_t>(node) - 1)->child;
  if (!child.await_exit(static_cast<int>(grace.count()))) return;
  throw Disconnected{
      fmt::format("node {} {} before it joined. It is this program started again, which must reach "
                  "serve_if_worker",
                  troupe::to_string(node), child.finish())};
}

}  // namespace troupe::detail
