#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "head/journaled_head.hpp"
#include "simulation/scheduler.hpp"

namespace troupe::detail::simulation {

class Node;
class World;

/// One life of the head's process: the real head on a simulated wire. It may die at any write to its journal
/// or its archive.
class Head final : public Party, private Journal, private ActorArchive {
 public:
  /// `records` stand for the journal's files, which `node` holds.
  Head(World& world, Node& node, std::vector<std::string>& records);

  /// Takes side 0 of a wire to node 1.
  void start(Wire& wire);
  void die();
  [[nodiscard]] bool has_groups() const { return !head_ || !head_->ledger().groups().empty(); }

 private:
  struct Killed {};

  void on_data(std::string_view bytes);
  void run(const std::function<void()>& work);
  void maybe_die();

  std::vector<std::string> read() override { return records_; }
  void append(std::string_view record) override;
  void start_over(std::string_view first_record) override;

  void save(const ArchivedActor& actor) override;
  void erase(const std::string& name_space, const std::string& name) override;
  std::vector<ArchivedActor> load() override;
  void maybe_fill_disk();

  World& world_;
  Node& node_;
  std::vector<std::string>& records_;
  Wire* wire_ = nullptr;
  std::optional<JournaledHead> head_;
  std::string received_;
  Time alarm_ = never;
};

}  // namespace troupe::detail::simulation
