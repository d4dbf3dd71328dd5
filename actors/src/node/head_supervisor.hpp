#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "bundle/worker_program.hpp"
#include "head/head_main.hpp"
#include "private_folder.hpp"
#include "system/socket.hpp"

namespace troupe::detail {

/// Runs the head's process for node 1, and starts another whenever it dies. It holds the head's journal in
/// between.
class HeadSupervisor {
 public:
  /// These are called on the supervisor's thread.
  struct Listener {
    std::function<void(Fd socket)> on_link;    ///< To a new process of the head.
    std::function<void(Fd socket)> on_caller;  ///< A connection to the cluster's port.
    std::function<void(const std::string& why)> on_head_gone;
  };

  /// Starts the first process. `port` is empty on an embedded cluster.
  HeadSupervisor(std::shared_ptr<const WorkerProgram> program, HeadSettings settings, Fd port,
                 PrivateFolder& scratch_folder);
  HeadSupervisor(const HeadSupervisor&) = delete;
  HeadSupervisor& operator=(const HeadSupervisor&) = delete;
  /// Kills the head.
  ~HeadSupervisor();

  void start(Listener listener);

 private:
  void start_process();
  void supervise();
  /// These two return false if it is time to stop.
  bool await_death();
  bool restart(Duration pause);

  std::shared_ptr<const WorkerProgram> program_;
  HeadSettings settings_;
  PrivateFolder& scratch_folder_;
  Fd first_port_;
  std::string port_endpoint_;
  std::array<Fd, 2> journal_{shared_memory("troupe-journal", 0), shared_memory("troupe-journal", 0)};
  std::array<Fd, 2> accepted_ = socket_pair();
  Listener listener_;
  std::optional<Child> head_;
  Fd link_;  ///< Until the listener has it.
  EventFd stop_;
  std::thread thread_;
};

}  // namespace troupe::detail
