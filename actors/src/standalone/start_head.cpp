#include <troupe/actors/cluster.hpp>

#include <arpa/inet.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <sys/file.h>

#include <array>
#include <cstdlib>

#include "head/actor_archive.hpp"
#include "head/head_main.hpp"
#include "head/node_ids.hpp"
#include "protocol/status_page.hpp"
#include "protocol/wire.hpp"
#include "session.hpp"
#include "standalone/bootstrap.hpp"
#include "system/crypto.hpp"

namespace troupe {
namespace {

std::string first_outward_address() {
  ifaddrs* interfaces = nullptr;
  if (getifaddrs(&interfaces) != 0) throw_errno("cannot list the network interfaces");
  std::array<char, INET_ADDRSTRLEN> host{"127.0.0.1"};
  for (const ifaddrs* next = interfaces; next != nullptr; next = next->ifa_next) {
    const bool usable = (next->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP;
    if (!usable || next->ifa_addr == nullptr || next->ifa_addr->sa_family != AF_INET) continue;
    inet_ntop(AF_INET, &reinterpret_cast<const sockaddr_in*>(next->ifa_addr)->sin_addr, host.data(),
              host.size());
    break;
  }
  freeifaddrs(interfaces);
  return host.data();
}

}  // namespace

Runtime start_head(const Registry& code, const HeadOptions& options) {
  using namespace detail;
  const std::shared_ptr<const WorkerProgram> program = WorkerProgram::own(code);
  auto nodes = std::make_unique<EmbeddedCluster>(program);
  make_state_folder(options.state_folder);
  const std::string lock = options.state_folder + "/actors.lock";
  const std::string action = "cannot open " + lock;
  nodes->state_lock = Fd::checked(open(lock.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600), action);
  if (flock(nodes->state_lock.get(), LOCK_EX | LOCK_NB) != 0) {
    throw AlreadyExists{"another head is running on " + options.state_folder};
  }
  // So that damage is reported here.
  open_actor_archive(options.state_folder + "/actors.db")->load();
  const NodeIds checked{options.state_folder};

  NodeBootstrap bootstrap = listen_for_nodes(options.network, first_outward_address());
  bootstrap.id = head_node;
  bootstrap.cluster.epoch = wire::decode<Epoch>(random_bytes(sizeof(Epoch)));
  bootstrap.cluster.locality = options.locality;
  bootstrap.cluster.http_port = options.http_port;
  bootstrap.cluster.head_grace = checked_head_grace(options.head_grace);
  bootstrap.cluster.http_certificate_sha256 = options.http_certificate_sha256;
  bootstrap.state_folder = options.state_folder;
  const std::string address = bootstrap.endpoint;
  nodes->start_node(options.node, std::move(bootstrap),
                    options.node.gpus ? std::nullopt : std::optional{GpuAssignment{}});
  const std::string endpoint = nodes->endpoint();
  const auto connect = [&](int /*error_output*/) { return AttachPoint{endpoint, address, std::move(nodes)}; };
  return Runtime{std::make_unique<Session>(code, StartOptions{.log = options.log}, program, connect,
                                           Session::Rejoin::Never, options.head_grace)};
}

void serve_if_head(const std::function<void(const std::string& address)>& service) {
  const char* role = std::getenv(detail::role_variable);
  if (role == nullptr || role != detail::head_role) return;
  unsetenv(detail::role_variable);
  detail::run_head(service);
}

}  // namespace troupe
