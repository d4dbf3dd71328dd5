#include "standing.hpp"

#include <troupe/actors/cluster.hpp>

#include <arpa/inet.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <poll.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <tuple>

#include "bundle/bundle.hpp"
#include "head/actor_archive.hpp"
#include "head/head_main.hpp"
#include "head/node_ids.hpp"
#include "network/handshake.hpp"
#include "network/old_peers.hpp"
#include "protocol/status_page.hpp"
#include "protocol/wire.hpp"
#include "session.hpp"
#include "system/crypto.hpp"
#include "system/quiet_thread.hpp"
#include "system/token_text.hpp"

namespace troupe {
namespace detail {
namespace {

/// A node of this machine that takes longer to answer is passed over as frozen.
constexpr std::chrono::seconds knock_patience{2};
constexpr std::chrono::milliseconds head_restart_time{1500};
constexpr int head_retry_ms = 100;
constexpr std::string_view every_interface = "0.0.0.0";

std::string variable_or_empty(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string default_token() {
  if (const std::string token = variable_or_empty(token_variable); !token.empty())
    return trimmed_token(token);
  std::filesystem::path home = variable_or_empty("TROUPE_HOME");
  if (home.empty()) {
    const std::filesystem::path state = variable_or_empty("XDG_STATE_HOME");
    home = (state.empty() ? variable_or_empty("HOME") + "/.local/state" : state.string()) + "/troupe";
  }
  const std::string action =
      "TROUPE_TOKEN is not set, and the cluster's token cannot be read from " + (home / "token").string();
  return trimmed_token(
      read_all(Fd::checked(open((home / "token").c_str(), O_RDONLY | O_CLOEXEC), action), action));
}

std::string host_of(const std::string& endpoint) { return endpoint.substr(0, endpoint.rfind(':')); }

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

/// The node of a daemon that was just killed holds its port for a moment longer.
Fd listen_once_free(const std::string& endpoint) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds{2};
  while (true) {
    try {
      return listen_at(endpoint);
    } catch (const IoError&) {
      if (std::chrono::steady_clock::now() > deadline) throw;
      poll(nullptr, 0, 20);
    }
  }
}

/// `outward` is this machine's address as others see it.
NodeSeat listen_for_nodes(const NetworkOptions& network, const std::string& outward) {
  if (network.token.empty()) throw InvalidArgument{"`token` is empty; a standing cluster needs one"};
  NodeSeat seat{.listener = listen_once_free(network.bind + ":" + std::to_string(network.port))};
  const std::string bound = endpoint_of(seat.listener);
  const std::string host = host_of(bound) == every_interface ? outward : host_of(bound);
  seat.endpoint = (network.advertise.empty() ? host : network.advertise) + bound.substr(bound.rfind(':'));
  seat.membership.token = network.token;
  seat.membership.standing = true;
  seat.membership.require_tls = network.require_tls;
  return seat;
}

/// Like `introduce`, but it tries again for as long as a head's process takes to restart.
Introduced call_head(const std::string& address, const std::string& token, const Introduction& introduction) {
  const Time give_up = std::chrono::steady_clock::now() + head_restart_time;
  while (true) {
    try {
      return introduce(address, token, introduction);
    } catch (const NotListening&) {
      if (std::chrono::steady_clock::now() > give_up) throw;
    } catch (const TurnedAway&) {
      throw;
    } catch (const Disconnected&) {
      if (std::chrono::steady_clock::now() > give_up) throw;
    }
    poll(nullptr, 0, head_retry_ms);
  }
}

/// A job outlives a silent head, and is ended if its node gives the head up. So its programs wait too.
void await_head_if_in_job(const std::string& address, const std::string& token) {
  if (variable_or_empty("TROUPE_JOB_ID").empty() || variable_or_empty("TROUPE_ADDRESS") != address) return;
  for (bool warned = false;; warned = true) {
    try {
      call_head(address, token, {});
      return;
    } catch (const NotListening&) {  // NOLINT(*-empty-catch): it is restarting.
    } catch (const TurnedAway&) {
      throw;
    } catch (const Disconnected&) {  // NOLINT(*-empty-catch): it is frozen.
    }
    if (!warned) std::fprintf(stderr, "(troupe) the head at %s is silent; waiting for it\n", address.c_str());
  }
}

/// Gets an id from the head and starts the node.
NodeId join_as_node(EmbeddedCluster& nodes, const MemberOptions& options, bool visitor) {
  const Introduced head = call_head(options.head, options.network.token,
                                    {.purpose = Purpose::Join, .machine = machine_identity()});
  const std::string outward = host_of(endpoint_of(head.socket));
  NetworkOptions network = options.network;
  if (visitor) network.bind = outward;
  const Offers offers = offers_in(head.reception);
  if (network.require_tls && !offers.speaks_tls)
    throw TurnedAway{"--require-tls is set, and " + cannot_encrypt("the head at " + options.head)};
  if (offers.wants_tls) network.require_tls = true;
  NodeSeat seat = listen_for_nodes(network, outward);
  if (seat.endpoint.starts_with("127.") && !outward.starts_with("127.") && network.advertise.empty()) {
    throw InvalidArgument{"the head at " + options.head +
                          " is across the network, but this node would listen on loopback " +
                          "alone, where other nodes cannot reach it; bind it to " + outward + " or 0.0.0.0"};
  }
  seat.id = head.reception.node;
  seat.membership.epoch = head.reception.epoch;
  seat.membership.head_endpoint = options.head;
  seat.membership.locality = head.reception.locality;
  seat.membership.visitor = visitor;
  seat.state_folder = options.state_folder;
  nodes.start_node(options.node, std::move(seat),
                   visitor || options.node.gpus ? std::nullopt : std::optional{GpuDeal{}});
  if (!visitor) {  // Its socket has a path only now.
    call_head(options.head, options.network.token,
              {.node = head.reception.node, .machine = machine_identity(), .socket = nodes.endpoint()});
  }
  return head.reception.node;
}

void make_state_folder(const std::string& folder) {
  if (folder.empty()) throw InvalidArgument{"`state_folder` is empty; a standing node needs one"};
  std::error_code error;
  if (std::filesystem::create_directories(folder, error)) {
    std::filesystem::permissions(folder, std::filesystem::perms::owner_all, error);
  }
  if (error) throw IoError{"cannot make " + folder + ": " + error.message()};
}

Entrance enter_standing(const std::shared_ptr<const WorkerProgram>& program, const std::string& address,
                        const std::string& token, int error_output) {
  for (const std::string& socket :
       call_head(address, token, {.machine = machine_identity()}).reception.sockets) {
    try {
      if (!await_readable(knock_at(socket), std::chrono::steady_clock::now() + knock_patience)) continue;
    } catch (const Error&) {
      continue;  // That node has gone.
    }
    return {socket, address};
  }
  auto nodes = std::make_unique<EmbeddedCluster>(program, error_output);
  MemberOptions visitor;
  visitor.head = address;
  visitor.network.token = token;
  visitor.node.cpus = 0;
  visitor.node.labels = {{"troupe.role", "visitor"}};
  join_as_node(*nodes, visitor, true);
  const std::string endpoint = nodes->endpoint();
  return {endpoint, address, std::move(nodes)};
}

}  // namespace

Runtime join_standing(const Registry& code, const StartOptions& options,
                      const std::shared_ptr<const WorkerProgram>& program, const std::string& address) {
  // The token is read each time, because a head that starts afresh may have made a new one.
  const auto enter = [program, address, token = options.token, again = false](int error_output) mutable {
    const std::string secret = token ? *token : default_token();
    if (std::exchange(again, true)) {
      restore_parent_folder(temporary_folder());
    } else {
      await_head_if_in_job(address, secret);
    }
    return enter_standing(program, address, secret, error_output);
  };
  return Runtime{std::make_unique<Session>(code, options, program, enter, Session::Rejoin::WhenLost)};
}

}  // namespace detail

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

  NodeSeat seat = listen_for_nodes(options.network, first_outward_address());
  seat.id = head_node;
  seat.membership.epoch = wire::decode<Epoch>(random_bytes(sizeof(Epoch)));
  seat.membership.locality = options.locality;
  seat.membership.http_port = options.http_port;
  seat.membership.head_grace = checked_head_grace(options.head_grace);
  seat.membership.http_certificate_sha256 = options.http_certificate_sha256;
  seat.state_folder = options.state_folder;
  const std::string address = seat.endpoint;
  nodes->start_node(options.node, std::move(seat),
                    options.node.gpus ? std::nullopt : std::optional{GpuDeal{}});
  const std::string endpoint = nodes->endpoint();
  const auto enter = [&](int /*error_output*/) { return Entrance{endpoint, address, std::move(nodes)}; };
  return Runtime{std::make_unique<Session>(code, StartOptions{.log = options.log}, program, enter,
                                           Session::Rejoin::Never, options.head_grace)};
}

void serve_if_head(const std::function<void(const std::string& address)>& service) {
  if (detail::variable_or_empty(detail::role_variable) != detail::head_role) return;
  unsetenv(detail::role_variable);
  detail::run_head(service);
}

HeadInfo greet_head(const std::string& address, const std::string& token) {
  const detail::Reception head = detail::call_head(address, token, {}).reception;
  return {head.http_port, detail::offers_in(head).http_certificate_sha256};
}

/// Watches the node's process, and starts another when it ends.
class Member::Keeper {
 public:
  Keeper(std::shared_ptr<const detail::WorkerProgram> program, MemberOptions options)
      : program_{std::move(program)}, options_{std::move(options)} {
    detail::make_state_folder(options_.state_folder);
    join();
    thread_ = detail::quiet_thread("troupe-keeper", [this] { keep(); });
  }
  Keeper(const Keeper&) = delete;
  Keeper& operator=(const Keeper&) = delete;
  ~Keeper() {
    stop_.ring();
    thread_.join();
  }

  std::atomic<NodeId> node{};
  std::atomic<bool> has_left = false;
  const pid_t process = getpid();

 private:
  void join() {
    nodes_.emplace(program_);
    const NodeId id = detail::join_as_node(*nodes_, options_, false);
    nodes_->await_joining(0);
    node = id;
  }

  /// Returns false if it is time to stop.
  [[nodiscard]] bool wait_for(int descriptor, int milliseconds) const {
    std::array<pollfd, 2> events{
        {{.fd = stop_.descriptor(), .events = POLLIN}, {.fd = descriptor, .events = POLLIN}}};
    while (poll(events.data(), events.size(), milliseconds) < 0) {
    }
    return events[0].revents == 0;
  }

  void say(const std::string& text) const {
    if (options_.log) {
      options_.log({.source = "troupe", .text = text});
    } else {
      std::fprintf(stderr, "(troupe) %s\n", text.c_str());
    }
  }

  void keep() {
    while (wait_for(nodes_->process(0).exit_signal().get(), -1)) {
      const std::string ending = nodes_->process(0).finish();
      const bool drained = nodes_->was_drained(0);
      nodes_.reset();
      if (drained) {
        say("node " + to_string(node) + " has been drained, and has left");
        has_left = true;
        return;
      }
      say("node " + to_string(node) + " " + (ending == "exited with status 0" ? "lost the head" : ending) +
          "; joining again");
      if (!rejoin()) return;
      say("joined as node " + to_string(node));
    }
  }

  bool rejoin() {
    for (std::string last_failure; wait_for(-1, 500);) {
      try {
        detail::restore_parent_folder(detail::temporary_folder());
        detail::restore_parent_folder(options_.node.spill_folder);
        join();
        return true;
      } catch (const Error& error) {
        nodes_.reset();
        if (std::exchange(last_failure, error.what()) != error.what()) say(last_failure + "; still trying");
      }
    }
    return false;
  }

  std::shared_ptr<const detail::WorkerProgram> program_;
  MemberOptions options_;
  std::optional<detail::EmbeddedCluster> nodes_;
  detail::Bell stop_;
  std::thread thread_;
};

Member::Member(const Registry& code, const MemberOptions& options)
    : keeper_{std::make_unique<Keeper>(detail::WorkerProgram::own(code), options)} {}

Member::~Member() {
  if (keeper_->process != getpid()) std::ignore = keeper_.release();  // A fork leaves the node to its parent.
}

NodeId Member::node() const { return keeper_->node; }

bool Member::has_left() const { return keeper_->has_left; }

}  // namespace troupe
