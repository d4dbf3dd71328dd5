#include <troupe/actors/cluster.hpp>

#include <poll.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <tuple>

#include "standalone/bootstrap.hpp"
#include "system/quiet_thread.hpp"

namespace troupe {

/// Watches the node's process, and starts another when it ends.
class Member::Supervisor {
 public:
  Supervisor(std::shared_ptr<const detail::WorkerProgram> program, MemberOptions options)
      : program_{std::move(program)}, options_{std::move(options)} {
    detail::make_state_folder(options_.state_folder);
    join();
    thread_ = detail::quiet_thread("troupe-restart", [this] { supervise(); });
  }
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;
  ~Supervisor() {
    stop_.notify();
    thread_.join();
  }

  std::atomic<NodeId> node{};
  std::atomic<bool> has_left = false;
  const pid_t process = getpid();

 private:
  void join() {
    nodes_.emplace(program_);
    const NodeId id = detail::join_as_node(*nodes_, options_, false);
    nodes_->await_joining(0);
    node = id;
  }

  /// Returns false if it is time to stop.
  [[nodiscard]] bool wait_for(int descriptor, int milliseconds) const {
    std::array<pollfd, 2> events{
        {{.fd = stop_.descriptor(), .events = POLLIN}, {.fd = descriptor, .events = POLLIN}}};
    while (poll(events.data(), events.size(), milliseconds) < 0) {
    }
    return events[0].revents == 0;
  }

  void log_line(const std::string& text) const {
    if (options_.log) {
      options_.log({.source = "troupe", .text = text});
    } else {
      std::fprintf(stderr, "(troupe) %s\n", text.c_str());
    }
  }

  void supervise() {
    while (wait_for(nodes_->process(0).exit_signal().get(), -1)) {
      const std::string ending = nodes_->process(0).finish();
      const bool drained = nodes_->was_drained(0);
      nodes_.reset();
      if (drained) {
        log_line("node " + to_string(node) + " has been drained, and has left");
        has_left = true;
        return;
      }
      log_line("node " + to_string(node) + " " +
               (ending == "exited with status 0" ? "lost the head" : ending) + "; joining again");
      if (!rejoin()) return;
      log_line("joined as node " + to_string(node));
    }
  }

  bool rejoin() {
    for (std::string last_failure; wait_for(-1, 500);) {
      try {
        detail::restore_parent_folder(detail::temporary_folder());
        detail::restore_parent_folder(options_.node.spill_folder);
        join();
        return true;
      } catch (const Error& error) {
        nodes_.reset();
        if (std::exchange(last_failure, error.what()) != error.what())
          log_line(last_failure + "; still trying");
      }
    }
    return false;
  }

  std::shared_ptr<const detail::WorkerProgram> program_;
  MemberOptions options_;
  std::optional<detail::EmbeddedCluster> nodes_;
  detail::EventFd stop_;
  std::thread thread_;
};

Member::Member(const Registry& code, const MemberOptions& options)
    : supervisor_{std::make_unique<Supervisor>(detail::WorkerProgram::own(code), options)} {}

Member::~Member() {
  if (supervisor_->process != getpid())
    std::ignore = supervisor_.release();  // A fork leaves the node to its parent.
}

NodeId Member::node() const { return supervisor_->node; }

bool Member::has_left() const { return supervisor_->has_left; }

}  // namespace troupe
