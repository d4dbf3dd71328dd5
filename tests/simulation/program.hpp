#pragma once

#include "simulation/process.hpp"

namespace troupe::detail::simulation {

/// A process that is no worker. It prints no log and has no continuations, so its role is empty.
class SimulatedProgram : public Process, private ProcessRole {
 public:
  using Process::Process;

 protected:
  /// Runs on a thread of its own.
  virtual void run_main() = 0;

 private:
  void on_welcome() final {
    core->start(*this);
    start_thread([this] { run_main(); });
  }
  void on_frame(const Frame& /*frame*/) final {}
  void on_fiber_work() final {}
};

}  // namespace troupe::detail::simulation
