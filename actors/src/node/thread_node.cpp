#include "node/thread_node.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "head/head.hpp"
#include "head/placement.hpp"
#include "monitoring/inspector.hpp"
#include "monitoring/monitor.hpp"
#include "node/block_store.hpp"
#include "services/actor_logs.hpp"
#include "services/state_store.hpp"
#include "services/topic_broker.hpp"
#include "system/quiet_thread.hpp"

namespace troupe::detail {
namespace {

constexpr std::size_t thread_node_read_bytes = std::size_t{64} << 10U;

JoinNode describe_thread_node(NodeInfo info) {
  info.id = head_node;
  info.host = host_name();
  info.pid = getpid();
  info.why_no_gpus = "Workers that are threads cannot be given GPUs of their own.";
  return {.info = std::move(info)};
}

}  // namespace

/// One system actor, with the transport and the clock that it is given.
class ThreadNode::ActorEnvironment final : public Transport, public Clock {
 public:
  ActorEnvironment(Slot slot, std::string& outbox) : Transport{{head_node, slot}}, outbox_{outbox} {}

  [[nodiscard]] Time now() const override { return std::chrono::steady_clock::now(); }
  void wake_at(Time time) override { alarm = std::min(alarm, time); }

  std::unique_ptr<Receiver> logic;
  Time alarm = never;

 private:
  void transmit(const Frame& frame) override { append_frame(outbox_, frame); }

  std::string& outbox_;
};

ThreadNode::ThreadNode(const CodeTable& code, const NodeSettings& settings, PrivateFolder& sockets,
                       PrivateFolder& spill, int error_output)
    : error_output_{error_output},
      arena_file_{shared_memory("troupe-store", settings.store_bytes)},
      arena_{arena_file_, settings.store_bytes, Access::ReadWrite},
      socket_folder_{sockets},
      spill_files_{spill, spill_files_to_hold(true)},
      listener_{sockets.listen("node1")},
      launcher_{code, sockets.path(), endpoint(), wakeup_},
      state_store_{state_address, sockets.path(),
                   [folder = settings.folders.durable](Transport& out, Clock& clock) {
                     return std::make_unique<StateStoreActor>(out, clock,
                                                              [folder] { return open_state_in(folder); });
                   },
                   [this](const Frame& frame) {
                     const std::lock_guard lock{from_state_store_mutex_};
                     append_frame(from_state_store_, frame);
                     wakeup_.notify();
                   }},
      buffer_(thread_node_read_bytes),
      router_{*this, head_node, "", nullptr, HeadRuns::InNode} {
  fcntl(listener_.socket.get(), F_SETFL, O_NONBLOCK);
  Welcome welcome;
  welcome.folder = sockets.path();
  welcome.arena_path = path_for_others(arena_file_);
  welcome.arena_bytes = arena_.size();
  welcome.locality = settings.cluster.locality;

  ActorEnvironment& head = environment(Slot::Head);
  head.logic = std::make_unique<HeadActor>(head, head, nullptr);
  ActorEnvironment& placement = environment(Slot::Placement);
  placement.logic = std::make_unique<PlacementActor>(placement, placement);
  ActorEnvironment& store = environment(Slot::Store);
  store.logic =
      std::make_unique<BlockStoreActor>(store, std::span{arena_.data(), arena_.size()}, &spill_files_);
  ActorEnvironment& topics = environment(Slot::Topics);
  topics.logic = std::make_unique<TopicBrokerActor>(topics);
  ActorEnvironment& logs = environment(Slot::ActorLogs);
  logs.logic =
      std::make_unique<ActorLogsActor>(logs, "", [this](const std::string& line) { launcher_.log(line); });
  ActorEnvironment& monitor = environment(Slot::Monitor);
  monitor.logic = std::make_unique<MonitorActor>(monitor, monitor, MonitorActor::Samples::Never);
  ActorEnvironment& inspector = environment(Slot::Inspector);
  inspector.logic =
      std::make_unique<InspectorActor>(inspector, inspector, launcher_, std::vector<std::string>{});
  ActorEnvironment& node = environment(Slot::Node);
  NodeHost& node_host = *this;
  node.logic = std::make_unique<NodeActor>(node, node, launcher_, node_host,
                                           describe_thread_node(settings.info), welcome);
  work();
  thread_ = quiet_thread("troupe-node", [this] { run(); });
}

ThreadNode::~ThreadNode() {
  stopping_ = true;
  wakeup_.notify();
  thread_.join();
}

ThreadNode::ActorEnvironment& ThreadNode::environment(Slot slot) {
  return *(environments_[slot] = std::make_unique<ActorEnvironment>(slot, outbox_));
}

void ThreadNode::run() noexcept {
  try {
    while (!stopping_) await_sockets(work());
  } catch (const std::exception& error) {
    dprintf(error_output_, "troupe: a node has failed: %s\n", error.what());
  }
  sockets_.clear();
  listener_.socket = Fd{};
}

Time ThreadNode::work() {
  for (ProcessGone& gone : launcher_.take_exits()) {
    environments_.at(Slot::Node)->send(node_at(head_node), WorkerExited{std::move(gone)});
  }
  for (const auto& [slot, environment] : environments_) {
    if (environment->now() < environment->alarm) continue;
    environment->alarm = never;
    environment->logic->on_time();
  }
  {
    const std::lock_guard lock{from_state_store_mutex_};
    outbox_ += std::exchange(from_state_store_, {});
  }
  while (!outbox_.empty()) {
    const std::string sent = std::exchange(outbox_, {});
    std::string_view rest = sent;
    while (const std::optional<Frame> frame = take_frame(rest)) router_.send(*frame);
  }
  Time next = never;
  for (const auto& [slot, environment] : environments_) next = std::min(next, environment->alarm);
  return next;
}

void ThreadNode::await_sockets(Time until) {
  std::vector<pollfd> watched{{.fd = wakeup_.descriptor(), .events = POLLIN},
                              {.fd = listener_.socket.get(), .events = POLLIN}};
  const std::size_t first_socket = watched.size();
  std::vector<ConnectionId> ids;
  for (const auto& [id, socket] : sockets_) {
    ids.push_back(id);
    watched.push_back({.fd = socket.descriptor.get(), .events = POLLIN});
    if (!socket.unsent.empty()) watched.back().events |= POLLOUT;
  }
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(until - std::chrono::steady_clock::now());
  poll(watched.data(), watched.size(), static_cast<int>(std::clamp<std::int64_t>(left.count(), 0, 1000)));

  if (watched[0].revents != 0) wakeup_.clear();
  if (watched[1].revents != 0) {
    if (Fd accepted{accept4(listener_.socket.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)}) {
      sockets_[next_id(last_connection_)].descriptor = std::move(accepted);
      router_.on_accept(last_connection_);
    } else {
      std::this_thread::sleep_for(std::chrono::milliseconds{1});  // Out of descriptors, perhaps.
    }
  }
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (watched[first_socket + i].revents != 0) serve_socket(ids[i]);
  }
}

void ThreadNode::serve_socket(ConnectionId id) {
  const auto found = sockets_.find(id);
  if (found == sockets_.end()) return;
  if (!found->second.unsent.empty()) write(id, {});
  const ssize_t count = recv(found->second.descriptor.get(), buffer_.data(), buffer_.size(), 0);
  if (count > 0) {
    router_.on_data(id, {buffer_.data(), static_cast<std::size_t>(count)});
  } else if (count == 0 || (errno != EAGAIN && errno != EINTR)) {
    sockets_.erase(found);
    router_.on_closed(id);
  }
}

void ThreadNode::write(ConnectionId connection, std::string_view bytes) {
  Socket& socket = sockets_.at(connection);
  socket.unsent += bytes;
  const ssize_t count =
      send(socket.descriptor.get(), socket.unsent.data(), socket.unsent.size(), MSG_NOSIGNAL);
  if (count > 0) socket.unsent.erase(0, static_cast<std::size_t>(count));  // A loss shows in the next read.
}

void ThreadNode::deliver(const Frame& frame) {
  if (frame.to == state_address) state_store_.deliver(frame);
  if (const auto found = environments_.find(frame.to.slot); found != environments_.end())
    found->second->logic->on_frame(frame);
}

}  // namespace troupe::detail
