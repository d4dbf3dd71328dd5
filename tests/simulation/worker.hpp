#pragma once

#include <cstdint>
#include <optional>
#include <set>

#include "simulation/process.hpp"
#include "worker/executor.hpp"

namespace troupe::detail::simulation {

/// The host of a real Executor. It stands for the operating system: an exit, SIGSTOP and SIGCONT.
class Worker final : public Process, private WorkerHost {
 public:
  Worker(World& world, Node& node, Address self);

  [[nodiscard]] bool is_worker() const override { return true; }
  [[nodiscard]] bool is_paused(Time now) const override { return Party::is_paused(now) || page_.paused; }
  [[nodiscard]] bool is_busy() const override { return !executor_ || executor_->is_needed(); }

  void allow_serving(Time time);

  std::set<std::uint64_t> actors;  ///< The salts of those that have been constructed here, and not destroyed.
  bool must_not_pause = false;     ///< It has had an actor that the head cannot start elsewhere.

 private:
  void on_welcome() override;
  void on_end() override;
  void exit(int /*status*/) override { cut_off(); }
  void pause_while(const std::function<bool()>& is_overdue) override;

  StatusPage page_{};
  std::optional<Executor> executor_;
};

}  // namespace troupe::detail::simulation
