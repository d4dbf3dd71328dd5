#pragma once

#include <atomic>

#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "node/message_router.hpp"
#include "node/node.hpp"
#include "node/node_main.hpp"
#include "node/spill_files.hpp"
#include "node/thread_launcher.hpp"
#include "node/threaded_actor.hpp"

namespace troupe::detail {

/// A whole cluster inside its driver's process: the head and its one node take turns on one thread, and
/// workers are threads too. It uses no CAF, whose threads and settings would become the host's.
class ThreadNode final : private RouterHost, private NodeHost {
 public:
  /// The node takes work once this returns. If it ever fails, it says why on `error_output`.
  /// The folders must outlive it.
  ThreadNode(const CodeTable& code, const NodeSettings& settings, PrivateFolder& sockets,
             PrivateFolder& spill, int error_output);
  ThreadNode(const ThreadNode&) = delete;
  ThreadNode& operator=(const ThreadNode&) = delete;
  ~ThreadNode() override;

  /// The socket by which programs attach.
  [[nodiscard]] std::string endpoint() const { return path_for_others(listener_.file); }

 private:
  class ActorEnvironment;
  struct Socket {
    Fd descriptor;
    std::string unsent;
  };

  ActorEnvironment& environment(Slot slot);
  void run() noexcept;
  /// Does all that needs no socket, and returns the next alarm.
  Time work();
  void await_sockets(Time until);
  void serve_socket(ConnectionId id);

  [[nodiscard]] Time time() const override { return std::chrono::steady_clock::now(); }
  void dial(NodeId /*peer*/, const std::string& /*endpoint*/) override {}
  void write(ConnectionId connection, std::string_view bytes) override;
  void set_reading(ConnectionId /*connection*/, bool /*reading*/) override {}  // It has no links.
  void hang_up(ConnectionId connection) override { sockets_.erase(connection); }
  void deliver(const Frame& frame) override;
  void on_joined() override {}
  void on_left(const std::string& /*why*/) override {}
  void on_drained() override {}
  void restore_socket_folder() override { socket_folder_.restore(); }

  int error_output_;
  Fd arena_file_;
  Mapping arena_;
  EventFd wakeup_;
  PrivateFolder& socket_folder_;
  SpillFiles spill_files_;
  HeldListener listener_;
  ThreadLauncher launcher_;
  std::mutex from_state_store_mutex_;
  std::string from_state_store_;
  ThreadedActor state_store_;
  std::map<ConnectionId, Socket> sockets_;
  ConnectionId last_connection_{};
  std::vector<char> buffer_;
  MessageRouter router_;
  std::string outbox_;  ///< Frames that the actors have sent.
  std::map<Slot, std::unique_ptr<ActorEnvironment>> environments_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace troupe::detail
