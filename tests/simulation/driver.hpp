#pragma once

#include <vector>

#include "simulation/process.hpp"

namespace troupe::detail::simulation {

/// A program that makes random calls, checks each result that it reads, and then lets go of everything.
class RandomDriver final : public Process {
 public:
  RandomDriver(World& world, Node& node, Address self) : Process{world, node, self, {self}} {}

  /// Ends its job, and exits once the head has answered.
  void dismiss();

 private:
  struct Expected {
    ObjectRef future;
    std::uint64_t total = 0;
  };

  void on_welcome() override;
  void on_quiet() override;
  void act();
  void add_task();
  void add_stream();
  void add_actor();
  void add_method();
  void undo_something();
  Plan new_plan();
  CallOptions task_options();
  /// Perhaps picks earlier futures, and adds their totals to `total`.
  std::vector<ObjectRef> some_futures(std::uint64_t& total);
  std::vector<Input> with_inputs(Input first, std::uint64_t& total);
  void keep(const Expected& expected);
  void check(const Expected& expected);
  [[nodiscard]] bool has_cause(ErrorCode code) const;
  void tolerate(const Error& error);

  std::vector<Expected> futures_;
  std::vector<ObjectRef> actors_;
  std::vector<ObjectRef> named_;
  PlacementGroup group_;
  int groups_made_ = 0;
  bool dismissed_ = false;
  bool started_ = false;
};

}  // namespace troupe::detail::simulation
