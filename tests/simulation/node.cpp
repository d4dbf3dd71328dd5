#include "simulation/node.hpp"

#include "node/block_store.hpp"
#include "node/device_owner.hpp"
#include "services/state_store.hpp"
#include "simulation/durable_work.hpp"
#include "simulation/worker.hpp"
#include "simulation/world.hpp"

namespace troupe::detail::simulation {

/// One system actor, with its mailbox and its alarm.
class Node::ActorEnvironment final : public Transport, public Clock {
 public:
  ActorEnvironment(Node& node, Slot slot) : Transport{{node.id(), slot}}, node_{node} {}

  [[nodiscard]] Time now() const override { return node_.world_.now(); }
  void wake_at(Time time) override {
    if (time >= alarm_) return;
    node_.world_.at(alarm_ = time, node_, [this, time] {
      if (time != alarm_) return;
      alarm_ = never;
      logic->on_time();
    });
  }

  void receive(const Frame& frame) {
    node_.world_.send(mailbox_, node_, [this, letter = Letter{frame}] {
      node_.world_.note(letter.frame());
      logic->on_frame(letter.frame());
    });
  }

  std::unique_ptr<Receiver> logic;

 private:
  void transmit(const Frame& frame) override { node_.post(frame); }

  Node& node_;
  Lane mailbox_;
  Time alarm_ = never;
};

Node::Node(World& world, NodeInfo info, const std::string& endpoint, const std::string& head_endpoint)
    : info{std::move(info)}, world_{world}, router_{*this, id(), head_endpoint} {
  if (id() == head_node) {
    start_head();
    ActorEnvironment& state = environment(Slot::State);
    state.logic = std::make_unique<StateStoreActor>(state, state, [this] { return world_.state_disk; });
  }
  ActorEnvironment& store = environment(Slot::Store);
  store.logic = std::make_unique<BlockStoreActor>(store, std::span{arena_.data(), arena_.size()}, nullptr);
  for (std::uint32_t i = 0; i < this->info.gpus.size(); ++i) {
    ActorEnvironment& owner = environment(device_owner_at(id(), i).slot);
    owner.logic = std::make_unique<DeviceOwnerActor>(owner, owner, this->info.gpus[i]);
  }
  ActorEnvironment& own = environment(Slot::Node);
  own.logic = std::make_unique<NodeActor>(
      own, own, *this, *this, JoinNode{this->info, endpoint},
      Welcome{.arena_path = path_for_others(arena_file_), .arena_bytes = arena_bytes});
}

Node::~Node() = default;

void Node::start_head() {
  Wire& wire = world_.new_wire();
  const ConnectionId id = plug_in(wire, 1);
  head_links_.insert(&wire);
  heads_.emplace_back(world_, *this, journal_).start(wire);
  world_.send(from_head_keeper_, *this, [this, id] { router_.on_link(head_process, id, Resumes::Yes); });
  wire.ends[1].inward.last_arrival = from_head_keeper_.last_arrival;
}

void Node::on_head_died() {
  if (world_.head_grace() == Duration::zero()) {
    world_.at(world_.now(), *this,
              [this] { environments_.at(Slot::Node)->send(router_at(id()), LeaveCluster{"the head died"}); });
  } else {
    world_.at(world_.now() + world_.up_to(world_.one_in(8) ? 5s : 20ms), *this, [this] { start_head(); });
  }
}

Node::ActorEnvironment& Node::environment(Slot slot) {
  return *(environments_[slot] = std::make_unique<ActorEnvironment>(*this, slot));
}

void Node::post(const Frame& frame) {
  world_.send(to_switchboard_, *this, [this, letter = Letter{frame}] { router_.send(letter.frame()); });
}

void Node::deliver(const Frame& frame) {
  if (const auto found = environments_.find(frame.to.slot); found != environments_.end())
    found->second->receive(frame);
}

ConnectionId Node::plug_in(Wire& wire, std::size_t side) {
  const ConnectionId id = next_id(last_connection_);
  sockets_[id] = {&wire, side};
  wire.ends.at(side) = {.party = this,
                        .on_data = [this, id](std::string_view bytes) { router_.on_data(id, bytes); },
                        .on_closed = [this, id] { router_.on_closed(id); }};
  return id;
}

void Node::accept(Wire& wire) {
  const ConnectionId id = plug_in(wire, 1);
  world_.send(wire.ends[1].inward, *this, [this, id] { router_.on_accept(id); });
}

void Node::link(Wire& wire, std::size_t side, NodeId peer) {
  const ConnectionId id = plug_in(wire, side);
  links.push_back(&wire);
  world_.send(wire.ends.at(side).inward, *this,
              [this, peer, id] { router_.on_link(peer, id, world_.links_resume()); });
}

Time Node::time() const { return world_.now(); }

void Node::dial(NodeId peer, const std::string& endpoint) {
  Node& callee = *world_.nodes.at(std::stoul(endpoint));
  if (!callee.alive) {
    const bool is_replaced = peer == head_node && world_.node_of_head().alive;
    world_.at(world_.now() + world_.up_to(peer == head_node ? 200ms : 10ms), *this,
              [this, peer, is_replaced] {
                const Dialled unanswered = peer == head_node ? Dialled::NoAnswer : Dialled::Dead;
                router_.on_dial_ended(peer, is_replaced ? Dialled::Refused : unanswered);
              });
    return;
  }
  if (peer == head_node && !callee.head().alive) {  // Its port is closed.
    world_.at(world_.now() + 50ms, *this, [this, peer] { router_.on_dial_ended(peer, Dialled::NoAnswer); });
    return;
  }
  Wire& wire = world_.new_wire();
  wire.stall(std::max({cut_off_until, callee.cut_off_until, time()}) - time());
  link(wire, 0, peer);
  world_.send(wire.ends[0].inward, *this, [this, peer] { router_.on_dial_ended(peer, Dialled::Linked); });
  callee.link(wire, 1, id());
}

void Node::write(ConnectionId connection, std::string_view bytes) {
  const auto [wire, side] = sockets_.at(connection);
  const bool is_link = std::ranges::count(links, wire) > 0 || head_links_.contains(wire);
  const std::size_t cut = is_link && world_.one_in(8) ? world_.below(bytes.size()) : 0;  // As TCP may.
  if (cut > 0) wire->write(side, bytes.substr(0, cut));
  wire->write(side, bytes.substr(cut));
  if (!is_link) return;
  world_.at(world_.now(), *this,
            [this, connection, size = bytes.size()] { router_.on_written(connection, size); });
}

void Node::hang_up(ConnectionId connection) {
  const auto [wire, side] = sockets_.at(connection);
  wire->close(side);
}

void Node::on_left(const std::string& why) {
  world_.require(world_.loses_nodes() || !joined, "a failure with no cause", why);
  world_.at(world_.now() + world_.up_to(5ms), *this, [this] { world_.restart(*this); });
}

void Node::on_drained() {
  world_.at(world_.now(), *this, [this] { die(); });
}

void Node::die() {
  alive = false;
  if (id() == head_node) head().die();
  for (const auto& [id, socket] : sockets_) socket.wire->close(socket.side);
  for (const auto& [address, process] : std::map{processes}) {
    if (process->is_worker()) process->die();
  }
}

void Node::launch(const Launch& launch) {
  world_.start(std::make_shared<Worker>(world_, *this, launch.worker));
}

void Node::kill(Address worker) {
  world_.at(world_.now() + world_.up_to(1ms), world_, [this, worker] {
    if (const auto found = processes.find(worker); found != processes.end()) found->second->die();
  });
}

void Node::on_exit(const ProcessGone& gone) {
  world_.at(world_.now() + world_.up_to(1ms), *this,
            [this, gone] { environments_.at(Slot::Node)->send(node_at(id()), WorkerExited{gone}); });
}

void Node::allow_serving(Time time) {
  world_.require(time >= serve_until, "ACTOR-1", "a node's deadline moved back");
  serve_until = time;
  world_.check_copies();
  for (const auto& [address, process] : processes) {
    if (process->is_worker()) static_cast<Worker*>(process)->allow_serving(time);
  }
}

}  // namespace troupe::detail::simulation
