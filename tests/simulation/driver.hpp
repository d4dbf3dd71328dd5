#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "simulation/program.hpp"
#include "simulation/work.hpp"

namespace troupe::detail::simulation {

/// A program that makes random calls, checks each result that it reads, and then lets go of everything.
class RandomDriver final : public SimulatedProgram {
 public:
  using SimulatedProgram::SimulatedProgram;

  /// Ends its job, and exits once the head has answered.
  void dismiss();

 private:
  struct Expected {
    Future<Value> future;
    std::uint64_t total = 0;
  };

  void run_main() override;
  [[nodiscard]] Context context() const { return Context{core}; }
  void act();
  void add_task();
  void add_stream();
  void add_actor();
  void add_method();
  void add_durable_writes();
  void undo_something();

  Plan new_plan();
  CallOptions task_options();
  /// Each is an earlier future, whose total is added to `total`, or else a future of 0.
  std::array<Future<Value>, 2> two_futures(std::uint64_t& total);
  void keep(const Expected& expected);
  void check(const Expected& expected);
  [[nodiscard]] bool has_cause(ErrorCode code) const;
  void tolerate(const Error& error);

  std::vector<Expected> futures_;
  std::vector<Actor<Adder>> actors_;
  std::vector<Actor<Adder>> named_;
  PlacementGroup group_;
  int groups_made_ = 0;
};

}  // namespace troupe::detail::simulation
