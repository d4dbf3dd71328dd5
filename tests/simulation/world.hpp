#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "head/actor_archive.hpp"
#include "head/ledger.hpp"
#include "node/link.hpp"
#include "protocol/frame.hpp"
#include "simulation/scheduler.hpp"

namespace troupe::detail::simulation {

class Node;
class Process;
class RandomDriver;
class StateDisk;

/// A frame that owns its body.
class Letter {
 public:
  explicit Letter(const Frame& frame) : header_{frame}, body_{frame.body} {}
  [[nodiscard]] Frame frame() const { return {header_.from, header_.to, header_.kind, body_}; }

 private:
  Frame header_;
  std::string body_;
};

std::string label_of(Address address);

/// The most that a run's faults may destroy. Delays, short freezes, broken connections, draining, and
/// whatever befalls the head's process destroy nothing.
enum class Harm : std::uint8_t { Nothing, Processes, Nodes };

struct Outcome {
  std::string violation;     ///< The first one, which ends the run. Empty if there was none.
  std::uint64_t digest = 0;  ///< Of every message and its time.
  std::map<std::string, std::uint64_t> counts;
};

/// A cluster of three nodes and two programs, the faults that befall it, and the checks that it must pass.
class World final : public Scheduler, public Party {
 public:
  /// With `trace`, every message and fault is printed.
  World(std::uint64_t seed, bool trace);
  ~World() override;

  Outcome run();

  /// Whether nothing is destroyed in this run, so that no call may fail.
  [[nodiscard]] bool is_calm() const { return harm_ == Harm::Nothing; }
  [[nodiscard]] bool loses_nodes() const { return harm_ == Harm::Nodes; }
  /// Where nodes may be lost anyway, some runs have the links of the first release.
  [[nodiscard]] Resumes links_resume() const { return links_resume_; }
  /// Where nodes may be lost anyway, some runs have none.
  [[nodiscard]] Duration head_grace() const { return head_grace_; }
  [[nodiscard]] Node& node_of_head() const { return *nodes[head_]; }
  [[nodiscard]] bool has_faults_now() const { return now() < faults_end_; }
  /// Whether the head's process is to die at this very point.
  bool kills_head_now();
  /// Whether the worker that asks is to crash at this very point.
  bool crashes_now();
  void start(const std::shared_ptr<Process>& process);
  /// Ends a node's process, and starts another for it a while later.
  void restart(Node& node);
  Wire& new_wire() { return wires_.emplace_back(*this); }

  void require(bool holds, std::string_view invariant, std::string_view what);
  void check_resources(const Ledger& ledger);
  void check_copies();
  void finish() { finished_ = true; }

  void count(const std::string& what) { ++outcome_.counts[what]; }
  void note(const Frame& frame);
  void note(const std::string& text) const;

  std::vector<std::unique_ptr<Node>> nodes;  ///< These three keep the dead too.
  std::vector<std::shared_ptr<Process>> processes;
  std::vector<RandomDriver*> drivers;
  std::map<std::string, ArchivedActor> disk;
  std::shared_ptr<StateDisk> state_disk;
  std::set<std::uint64_t> started_once;

 private:
  void start_head();
  void start_member();
  void start_driver();
  void start_inspector();
  void add_node(NodeId id, double cpus, std::size_t gpus);
  Node* any_node();
  void inject_fault();
  void break_connection(Wire& wire, const Node& node);
  void disturb_link(Node& node);
  void disturb_process(const Node& node);
  void disturb_head();
  void drain(Node& node);
  Duration node_silence();
  void check_new_leases(const Ledger& ledger);
  void count_turns(const Frame& frame);
  void fault(const std::string& what, const Node& node);

  bool trace_;
  Harm harm_;
  std::size_t crash_one_in_;
  Resumes links_resume_ = loses_nodes() && one_in(4) ? Resumes::No : Resumes::Yes;
  Duration head_grace_ = loses_nodes() && one_in(4) ? 0s : 60s;
  std::size_t kill_head_one_in_ = std::array{100U, 1000U, 100'000U}.at(below(3));
  Time began_ = now();
  Time faults_end_ = now() + 8s;
  Outcome outcome_;
  bool finished_ = false;
  std::list<Wire> wires_;
  std::size_t head_ = 0;  ///< In `nodes`.
  NodeId last_node_{};
  LeaseId last_lease_{};  ///< Of the present head, and checked.
};

}  // namespace troupe::detail::simulation
