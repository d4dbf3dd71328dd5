#pragma once

#include <troupe/gpu/usage.hpp>

#include <map>
#include <string>
#include <vector>

#include "monitoring/process_meter.hpp"
#include "monitoring/requests.hpp"
#include "monitoring/scatter_gather.hpp"
#include "node/launcher.hpp"

namespace troupe::detail {

/// The system actor that measures a node and its processes, and asks them what they are doing. It does
/// nothing until it is asked. It reads /proc and stacks, so it wants a thread of its own.
class InspectorActor final : public Receiver {
 public:
  InspectorActor(Transport& transport, Clock& clock, Launcher& launcher, std::vector<std::string> gpus);

  void on_frame(const Frame& frame) override;
  void on_time() override { gather_.on_time(); }

  void on(Address from, ProcessStarted message);
  void on(Address from, const InspectNode& message);
  void on(Address from, const ReadStacks& message);
  void on(Address from, const ReadNodeOutput& message);

 private:
  struct Registered {
    ProcessStarted self;
    Time since;
  };
  struct Measured {
    NodeReport report;
    std::vector<Address> addresses;  ///< One for each of its processes.
    std::vector<std::optional<TaskInfo>> running;
  };

  Measured measure();
  void add_drivers(Measured& measured);
  [[nodiscard]] std::vector<int> processes_under(int pid);

  Transport& transport_;
  Clock& clock_;
  Launcher& launcher_;
  Watcher watcher_;
  ScatterGather gather_;
  std::vector<std::string> gpus_;
  Time started_;
  std::map<Address, Registered> registered_;  ///< The processes that answer requests.
  ProcessMeter meter_;
  gpu::UsageMeter gpu_meter_;
  std::optional<MachineLimits> machine_;
};

}  // namespace troupe::detail
