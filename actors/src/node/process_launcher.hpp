#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "bundle/held_libraries.hpp"
#include "node/launcher.hpp"
#include "node/worker_process.hpp"
#include "private_folder.hpp"
#include "protocol/environment.hpp"

namespace troupe::detail {

/// Runs workers as real processes, and watches them and their memory from threads of its own. Callable from
/// any thread that lives as long as the node: a worker dies with the thread that started it.
class ProcessLauncher final : public Launcher {
 public:
  /// Workers get `token` as TROUPE_TOKEN, unless it is empty, and `host` as TROUPE_NODE_HOST.
  ProcessLauncher(std::string folder, std::string node_endpoint, std::string token, std::string host);
  ~ProcessLauncher() override;

  /// From now on `to_node` belongs to the watching thread. `memory_limit` bounds the workers together.
  void start(Transport& to_node, std::optional<std::uint64_t> memory_limit);
  /// Kills and reaps every worker, and starts no more.
  void stop();
  /// Lets today's workers outlive a SIGTERM or SIGINT that comes before this time.
  void spare_workers_until(Time time);
  [[nodiscard]] bool has_workers();
  /// Whether the cluster has any program, on this node or another.
  [[nodiscard]] bool has_programs();

  void add_job(JobId job, const Program& program, bool from_bundle) override;
  void remove_job(JobId job) override;
  void launch(const Launch& launch) override;
  void kill(Address worker) override;
  bool limit_memory(Address worker, std::uint64_t bytes) override;
  void set_unleased(Address worker, bool unleased) override;
  void output_taken(Address worker) override;
  std::vector<WorkerSummary> workers() override;
  std::string recent_output() override;
  void allow_serving(Time time) override;

 private:
  struct HeldProgram {
    Program program;
    Fd executable;
    HeldLibraries libraries;
    Fd folder;
    std::optional<Failure> failure;
  };
  struct Watched {
    std::unique_ptr<WorkerProcess> process;
    WorkerSummary summary;
    int untaken = 0;
  };

  /// Where links to the replaced libraries of a job go.
  [[nodiscard]] std::string library_folder(JobId job) const;
  void watch(Transport& to_node);
  void collect_output_and_exit(Address address, bool exited, Transport& to_node);
  void remember_output(std::string_view source, std::string_view text);
  void watch_memory(std::optional<std::uint64_t> limit);

  std::string folder_;
  std::string node_endpoint_;
  std::string token_;
  std::string host_;
  std::string temporary_folder_ = temporary_folder();  ///< Workers get it as TROUPE_NODE_TMPDIR.
  std::mutex mutex_;
  std::map<JobId, HeldProgram> programs_;
  std::map<Address, Watched> workers_;
  std::string recent_output_;
  Time serve_until_;
  bool stopping_ = false;
  EventFd changed_;
  std::thread watcher_;
  std::condition_variable memory_watch_changed_;
  std::thread memory_watcher_;
};

}  // namespace troupe::detail
