#pragma once

#include <catch2/catch.hpp>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include "spawn.hpp"
#include "support/cluster.hpp"
#include "support/scratch_folder.hpp"

namespace troupe::testing {

using namespace std::chrono_literals;
using Catch::Contains;

/// Each test file keeps one of these, to register its own functions.
struct Registration {
  explicit Registration(void (*add)(Registry&));
};

/// An embedded cluster of one node for each entry, with that many CPUs.
Runtime cluster_with(const std::vector<double>& cpus, StartOptions options = {});

/// Counts how often something has happened, in any process: `mark` adds one and returns the count.
int mark(const std::string& path);
int marks(const std::string& path);
bool marked(const std::string& path, int count = 1);

/// A task that marks `gate + ".entered"`, then keeps its worker busy until `gate` is marked.
int hold(const std::string& gate);
int own_pid();
NodeId own_node(Context& context);
int add_one(int value);
/// Ends the calling process with SIGKILL.
[[noreturn]] void die();

/// How to start other_program.cpp.
detail::Spawn other_program(const std::vector<std::string>& arguments);

/// Runs `work` on a thread whose stack has 32 KiB, and waits for it.
void run_on_small_stack(std::function<void()> work);

bool is_running(int pid);
/// The processes below `root`, by their ids.
std::vector<int> descendants_of(int root);
/// Those of them that run, and have this name, such as "troupe-head".
std::vector<int> named_below(int root, const std::string& name);
/// Sends a signal to the process of one of the cluster's nodes.
void signal_node(const Context& context, NodeId node, int signal);
/// Kills it, and waits until the head knows.
void kill_node(const Context& context, NodeId node);

/// The message of the `Expected` that `action` throws. Any other outcome fails the test.
template <class Expected>
std::string message_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Expected& error) {
    return error.what();
  }
  FAIL("nothing was thrown");
  return {};
}

/// Collects a runtime's log. It must outlive the runtime.
class CapturedLog {
 public:
  std::function<void(const LogRecord&)> sink();
  std::vector<LogRecord> records();
  /// Waits for a record that contains `text`, and returns it.
  LogRecord await(const std::string& text);

 private:
  std::mutex mutex_;
  std::vector<LogRecord> records_;
};

}  // namespace troupe::testing
