#include "simulation/world.hpp"

#include <algorithm>
#include <cstdio>

#include "listings.hpp"
#include "simulation/driver.hpp"
#include "simulation/durable_work.hpp"
#include "simulation/inspector.hpp"
#include "simulation/node.hpp"
#include "simulation/worker.hpp"

namespace troupe::detail::simulation {
namespace {

template <class... Messages>
std::vector<std::string> names_of(Numbered<Messages...> /*protocol*/) {
  return {type_name(typeid(Messages)).substr(std::string_view{"troupe::detail::"}.size())...};
}

/// Whether what is free at a site and what has been taken from it add up to its capacity.
bool adds_up(const Site& site, Amounts taken) {
  std::int64_t gpu_room = 0;
  for (const std::int64_t room : site.gpu_room) gpu_room += room;
  taken += site.available;
  return taken == site.capacity && gpu_room == site.available.gpus && site.available.memory >= 0 &&
         std::ranges::none_of(site.gpu_room, [](std::int64_t room) { return room < 0; });
}

}  // namespace

std::string label_of(Address address) {
  return troupe::to_string(address.node) + "." + std::to_string(static_cast<std::uint32_t>(address.slot));
}

World::World(std::uint64_t seed, bool trace)
    : Scheduler{seed},
      state_disk{std::make_shared<StateDisk>(*this)},
      trace_{trace},
      harm_{static_cast<Harm>(std::min<std::size_t>(below(6), 2))},
      crash_one_in_{std::array{40U, 200U, 100'000U}.at(below(3))} {}

World::~World() {
  trace_ = false;
  for (const auto& process : processes) process->die();
}

Outcome World::run() {
  start_head();
  for (int i = 0; i < 2; ++i) {
    start_member();
    at(now() + 10ms, *this, [this] { start_driver(); });
  }
  for (std::size_t left = below(8); left > 0; --left)
    at(now() + up_to(5s), *this, [this] { inject_fault(); });
  // Links are busiest while the programs are young.
  for (std::size_t left = below(4); left > 0; --left) {
    at(now() + up_to(100ms), *this, [this] {
      for (Wire* link : nodes[below(nodes.size())]->links) {
        if (link->is_open() && links_resume_ == Resumes::Yes) link->sever(1ms);
      }
    });
  }
  at(faults_end_, *this, [this] { start_inspector(); });
  try {
    const Time limit = now() + 1000s;
    while (!finished_ && outcome_.violation.empty() && step())
      require(now() < limit, "a hang", "a question is never answered");
  } catch (const std::exception& error) {
    require(false, "the logic threw", error.what());
  }
  require(finished_, "a hang", "nothing is left to happen");
  return outcome_;
}

void World::add_node(NodeId id, double cpus, std::size_t gpus) {
  const NodeInfo info{.id = id,
                      .capacity = {.cpus = cpus, .gpus = static_cast<double>(gpus), .memory = 1000},
                      .gpus = std::vector<std::string>(gpus, "GPU")};
  nodes.push_back(std::make_unique<Node>(*this, info, std::to_string(nodes.size()), std::to_string(head_)));
}

void World::start_head() {
  head_ = nodes.size();
  last_lease_ = {};
  add_node(last_node_ = head_node, 3, 1);
}

void World::start_member() {
  if (nodes[head_]->alive) {
    add_node(next_id(last_node_), static_cast<double>(1 + below(2)), below(2));
  } else {
    at(now() + 500ms, *this, [this] { start_member(); });
  }
}

void World::start_driver() {
  Node* node = any_node();
  if (now() >= faults_end_) return;
  if (node == nullptr || !node->joined) {
    at(now() + 100ms, *this, [this] { start_driver(); });
    return;
  }
  const auto driver = std::make_shared<RandomDriver>(*this, *node, node->address_for_driver());
  drivers.push_back(driver.get());
  start(driver);
}

void World::start_inspector() {
  Node& head = *nodes[head_];
  if (!head.alive || !head.head().alive) {  // Without a grace, this cluster is about to end.
    at(now() + 1s, *this, [this] { start_inspector(); });
    return;
  }
  start(std::make_shared<Inspector>(*this, head, head.address_for_driver()));
}

void World::start(const std::shared_ptr<Process>& process) {
  processes.push_back(process);
  at(now() + up_to(10ms), *process, [started = process.get()] { started->connect(); });
}

void World::restart(Node& node) {
  for (const RandomDriver* driver : drivers) {
    if (driver->alive && &driver->node == &node) at(now() + up_to(2s), *this, [this] { start_driver(); });
  }
  note("node " + troupe::to_string(node.id()) + " ends");
  node.die();
  at(now() + up_to(2s), *this,
     [this, is_head = node.id() == head_node] { is_head ? start_head() : start_member(); });
}

Node* World::any_node() {
  std::vector<Node*> live;
  for (const auto& node : nodes) {
    if (node->alive) live.push_back(node.get());
  }
  return live.empty() ? nullptr : live[below(live.size())];
}

void World::fault(const std::string& what, const Node& node) {
  count("faults: " + what);
  note("FAULT: " + what + " on node " + troupe::to_string(node.id()));
}

bool World::crashes_now() {
  const bool crashes = !is_calm() && now() < faults_end_ && one_in(crash_one_in_);
  if (crashes) count("faults: a worker crashes between two messages");
  return crashes;
}

bool World::kills_head_now() {
  const bool dies = head_grace_ > 0s && has_faults_now() && one_in(kill_head_one_in_);
  if (dies) count("faults: the head dies within a step");
  return dies;
}

void World::disturb_head() {
  Node& node = node_of_head();
  if (!node.alive) return;
  if (one_in(2)) {
    fault("the head is killed", node);
    node.head().die();
    return;
  }
  const Duration span = up_to(head_grace_ > 0s ? 30s : 4s);
  const bool with_node = head_grace_ > 0s && links_resume_ == Resumes::Yes && one_in(2);
  fault(with_node ? "the head freezes with its node" : "the head freezes", node);
  freeze(node.head(), span);
  if (with_node) freeze(node, span);
}

void World::inject_fault() {
  Node* node = any_node();
  if (node == nullptr) return;
  const bool is_head = node->id() == head_node;
  const std::size_t choice = below(13);
  if (choice >= 10) {
    disturb_head();
  } else if (choice < 3) {
    disturb_process(*node);
  } else if (choice < 6) {
    disturb_link(*node);
  } else if (choice < 8 && loses_nodes()) {
    fault(is_head ? "the head's node crashes" : "a node crashes", *node);
    restart(*node);
  } else if (choice == 8 || is_head) {
    fault(is_head ? "the head's node freezes" : "a node freezes", *node);
    freeze(*node, node_silence());
  } else {
    drain(*node);
  }
}

/// Unless nodes may be lost, all silences together are too short for the head to give one up.
Duration World::node_silence() { return up_to(loses_nodes() ? 14s : began_ + 6s - now()); }

void World::disturb_process(const Node& node) {
  if (node.processes.empty()) return;
  Process& process =
      *std::next(node.processes.begin(), static_cast<std::ptrdiff_t>(below(node.processes.size())))->second;
  if (is_calm() || one_in(3)) {
    fault("a process freezes", node);
    freeze(process, up_to(10s));
  } else {
    fault(process.is_worker() ? "a worker is killed" : "a driver is killed", node);
    process.die();
  }
}

void World::break_connection(Wire& wire, const Node& node) {
  fault("a connection breaks", node);
  wire.sever(one_in(2) ? node_silence() : 5ms);
  if (one_in(2)) return;
  // The next break may come while the link is being resumed.
  at(now() + up_to(one_in(2) ? 2ms : 20ms), *this, [this, &node] {
    if (now() < began_ + 5s && node.alive && node.links.back()->is_open())
      break_connection(*node.links.back(), node);
  });
}

void World::disturb_link(Node& node) {
  std::vector<Wire*> links;
  std::ranges::copy_if(node.links, std::back_inserter(links), &Wire::is_open);
  if (links.empty()) return;
  if (one_in(2)) {
    break_connection(*links[below(links.size())], node);
    return;
  }
  fault("a node is cut off for a while", node);
  const Duration span = node_silence();
  node.cut_off_until = std::max(node.cut_off_until, now() + span);
  for (Wire* link : links) link->stall(span);
}

void World::drain(Node& node) {
  // One that has not joined this head yet has an id that means nothing to it.
  if (!node.joined || std::ranges::find(nodes, &node, &std::unique_ptr<Node>::get) <
                          nodes.begin() + static_cast<std::ptrdiff_t>(head_))
    return;
  fault("a node is drained", node);
  node.draining = true;
  nodes[head_]->post(
      {.to = head_address, .kind = kind_of<DrainNode>, .body = wire::encode(DrainNode{.node = node.id()})});
}

void World::require(bool holds, std::string_view invariant, std::string_view what) {
  if (holds || !outcome_.violation.empty()) return;
  outcome_.violation = std::string{invariant} + ": " + std::string{what};
  note("VIOLATION: " + outcome_.violation);
}

void World::check_resources(const Ledger& ledger) {
  std::map<std::pair<std::optional<ObjectId>, std::size_t>, Amounts> taken;
  for (const auto& [id, lease] : ledger.leases())
    taken[{lease.asked.demand.group, lease.site}] += lease.asked.demand.need;
  for (const auto& [id, group] : ledger.groups()) {
    for (std::size_t i = 0; i < group.bundles.size(); ++i) {
      if (!group.homes[i]) continue;
      taken[{std::nullopt, group.homes[i]->site}] += group.bundles[i].capacity;
      require(adds_up(group.bundles[i], taken[{id, i}]), "LEASE-1", "a bundle's resources do not add up");
    }
  }
  const std::vector<Site>& sites = ledger.sites({});
  for (std::size_t i = 0; i < sites.size(); ++i) {
    require(!sites[i].alive || adds_up(sites[i], taken[{std::nullopt, i}]), "LEASE-1",
            "a node's resources do not add up");
  }
  check_new_leases(ledger);
}

/// The sums also hold if too much is granted, so this looks at what was free.
void World::check_new_leases(const Ledger& ledger) {
  for (const auto& [id, lease] : ledger.leases()) {
    if (id <= last_lease_) continue;
    last_lease_ = id;
    const Demand& demand = lease.asked.demand;
    std::int64_t spare = ledger.sites(demand.group)[lease.site].available.cpus;
    for (const LeaseId blocked : ledger.blocked()) {
      const Lease& other = ledger.leases().at(blocked);
      if (other.site == lease.site && other.asked.demand.group == demand.group)
        spare += other.asked.demand.need.cpus;
    }
    require(demand.need.cpus == 0 || spare >= 0, "LEASE-1", "a lease was granted CPUs that are in use");
  }
}

/// A copy comes to life only when it is constructed, or when its node's deadline moves on. Both call this.
void World::check_copies() {
  std::set<std::uint64_t> live;
  for (const auto& node : nodes) {
    for (const auto& [address, process] : node->processes) {
      if (!process->is_worker()) continue;
      const auto& worker = static_cast<const Worker&>(*process);
      if (now() >= node->serve_until && !worker.must_not_pause) continue;
      for (const std::uint64_t actor : worker.actors) {
        require(live.insert(actor).second, "ACTOR-1",
                "an actor has a second live copy in " + label_of(address));
      }
    }
  }
}

/// Counts the rarer turns of the protocol, so that a test can tell that the seeds reach them.
void World::count_turns(const Frame& frame) {
  if (is_any_of<LeaseLent>(frame)) count("leases lent");
  if (is_any_of<Lingering>(frame)) count("workers kept as owners");
  if (is_any_of<ActorStopped>(frame)) count("actors stopped cleanly");
  if (is_any_of<Log>(frame))
    require(frame.body.find("deadlock") == std::string_view::npos, "DEADLOCK-1", "a false alarm");
  if (is_any_of<CallDeclined>(frame)) count("tasks handed back");
  if (is_any_of<HostActor>(frame) && wire::decode<HostActor>(frame.body).incarnation.number > 0)
    count("actors restarted");
  if (is_any_of<Reply>(frame) && frame.from.slot == Slot::Store && wire::decode<Reply>(frame.body).failure)
    count("blocks found lost");
}

void World::note(const Frame& frame) {
  count_turns(frame);
  for (const std::size_t part : {std::hash<Address>{}(frame.from), std::hash<Address>{}(frame.to),
                                 static_cast<std::size_t>(frame.kind), frame.body.size(),
                                 static_cast<std::size_t>(now().time_since_epoch().count())}) {
    outcome_.digest = (outcome_.digest * 1'000'003) + part;
  }
  if (!trace_ || frame.kind == kind_of<Heartbeat>) return;
  static const std::vector<std::string> names = names_of(Protocol{});
  std::string line = label_of(frame.from) + " -> " + label_of(frame.to) + " " +
                     names.at(static_cast<std::size_t>(frame.kind));
  for (std::size_t at = 0; at + 4 <= std::min<std::size_t>(frame.body.size(), 32); at += 4) {
    line += " " + std::to_string(wire::decode<std::uint32_t>(frame.body.substr(at, 4)));
  }
  note(line);
}

void World::note(const std::string& text) const {
  if (trace_) std::printf("%.6f %s\n", std::chrono::duration<double>{now() - Time{1h}}.count(), text.c_str());
}

}  // namespace troupe::detail::simulation
