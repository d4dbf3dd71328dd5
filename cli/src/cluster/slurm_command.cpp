#include "commands.hpp"
#include "daemon.hpp"
#include "head_service.hpp"
#include "processes.hpp"
#include "slurm_allocation.hpp"
#include "submission.hpp"
#include "text.hpp"

#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>

namespace troupe::cli {
namespace {

/// Time for a job to save its work, within the 30 s that Slurm leaves by default between SIGTERM and SIGKILL.
constexpr std::chrono::seconds slurm_stop_grace{25};
constexpr std::chrono::seconds slurm_join_timeout{120};
constexpr int slurm_leave_timeout_ms = 10'000;

/// sbatch sets these for the whole allocation. srun would take them as its own options, and then ignore
/// --whole.
constexpr std::array slurm_request_variables{
    "SLURM_GPUS",           "SLURM_GPUS_PER_NODE", "SLURM_GPUS_PER_SOCKET", "SLURM_GPUS_PER_TASK",
    "SLURM_NTASKS_PER_GPU", "SLURM_TRES_PER_TASK", "SLURM_CPUS_PER_GPU",    "SLURM_CPUS_PER_TASK"};

/// A home on this node's own disk, for the length of the allocation.
class TemporaryHome : public Home {
 public:
  TemporaryHome() : Home{make_temporary_folder("troupe-slurm-")} {}
  TemporaryHome(const TemporaryHome&) = delete;
  TemporaryHome& operator=(const TemporaryHome&) = delete;
  ~TemporaryHome() {
    std::error_code ignored;
    remove_all(folder(), ignored);
  }

 private:
  Descriptor lock_ = lock_against_cleaners(folder());
};

/// The job steps that run a node on each of the allocation's other machines. A step would inherit the GPUs
/// that the whole job asked for, so each names its own, and machines with different numbers get different
/// steps.
class NodeSteps {
 public:
  NodeSteps(const Runtime& head, const std::string& head_machine, const std::string& token) : head_{head} {
    for (const auto& [gpus, machines] : slurm_machines_by_gpus(head_machine)) {
      const std::string nodes = std::to_string(machines.size());
      Program srun{
          .arguments = {"srun", "--nodes=" + nodes, "--ntasks=" + nodes, "--ntasks-per-node=1",
                        fmt::format("--nodelist={}", fmt::join(machines, ",")),
                        gpus > 0 ? fmt::format("--gres=gpu:{}", gpus) : "--gres=none", "--whole", "--overlap",
                        "--export=ALL", "--input=none", "--wait=0",
                        std::filesystem::read_symlink("/proc/self/exe"), "slurm-node", head.address()},
          .descriptors = {{STDOUT_FILENO, STDERR_FILENO}}};
      srun.environment["TROUPE_TOKEN"] = token;
      for (const char* name : slurm_request_variables) srun.environment.erase(name);
      const int pid = start_program(srun);
      exits_[pid] = watch_process(pid);
    }
  }
  NodeSteps(const NodeSteps&) = delete;
  NodeSteps& operator=(const NodeSteps&) = delete;

  /// Drained nodes end by themselves and remove their files, which nodes that srun kills cannot.
  ~NodeSteps() {
    try {
      for (const NodeInfo& node : head_.nodes()) {
        if (node.alive && node.id != head_.node()) drain_node(head_, node.id);
      }
    } catch (const Error& error) {
      fmt::print(stderr, "Cannot drain the nodes: {}\n", error.what());
    }
    for (const auto& [pid, exited] : exits_) {
      if (!exited.ready_within(slurm_leave_timeout_ms)) kill(pid, SIGTERM);
      waitpid(pid, nullptr, 0);
    }
  }

  void await_nodes(std::size_t total) const {
    const auto deadline = std::chrono::steady_clock::now() + slurm_join_timeout;
    while (true) {
      const std::size_t joined = std::ranges::count(head_.nodes(), true, &NodeInfo::alive);
      if (joined >= total) return;
      if (std::ranges::any_of(exits_, [](const auto& step) { return step.second.ready_within(50); }))
        throw IoError{fmt::format("srun ended with {} of {} nodes joined", joined, total)};
      if (std::chrono::steady_clock::now() > deadline) {
        throw Timeout{
            fmt::format("only {} of {} nodes joined within {} s", joined, total, slurm_join_timeout.count())};
      }
    }
  }

 private:
  const Runtime& head_;
  std::map<int, Descriptor> exits_;  ///< Of each srun, by its pid.
};

}  // namespace

int run_slurm(Arguments arguments) {
  std::optional<std::string> bind;
  std::optional<std::string> advertise;
  Options parser{
      "slurm",
      "In a Slurm batch script: starts a cluster on the allocation's machines, runs the command after\n"
      "`--` as a job, and stops the cluster. Exits 0 if the job succeeded.\n\n"
      "Example:\n  sbatch --nodes 4 --exclusive --wrap 'troupe slurm -- ./simulate --days 30'\n"};
  JobFlags job{parser};
  parser.optional("--bind", bind, "The address that the head listens on; with several machines, 0.0.0.0")
      .optional("--advertise", advertise, "The host by which the other machines reach this one");
  if (!job.parse(arguments)) return 0;
  const std::optional<std::string> machines = variable("SLURM_JOB_NUM_NODES");
  const std::optional<std::string> this_machine = variable("SLURMD_NODENAME");
  if (!machines || !this_machine) {
    throw InvalidArgument{
        "`troupe slurm` runs in a batch script, where SLURM_JOB_NUM_NODES and SLURMD_NODENAME are set"};
  }
  const std::uint64_t total = parse_count("SLURM_JOB_NUM_NODES", *machines);

  JobRequest request = job.request();
  const std::optional<std::string> zip = job.zip();
  if (!zip) {
    const std::string here = shell_words(std::array{std::filesystem::current_path().string()});
    request.command = fmt::format("unset TROUPE_WORKING_DIR; cd {} && {}", here, request.command);
  }
  const NetworkOptions network{.bind = bind.value_or(total > 1 ? "0.0.0.0" : NetworkOptions{}.bind),
                               .advertise = advertise.value_or(""),
                               .token = random_hex(32)};
  const TemporaryHome home;
  prepare_daemon(home);
  hold_stop_signals();
  const HeadService head{home, {.network = network}, {.jobs = {.limits = {.stop_grace = slurm_stop_grace}}}};
  std::optional<NodeSteps> step;
  if (total > 1) step.emplace(head.runtime(), *this_machine, network.token).await_nodes(total);
  fmt::print(stderr, "The cluster is up.\nDashboard: {}\nToken: {}\n", head.url(),
             (home.folder() / "token").string());

  const HeadEvidence evidence{true, [&head] { return head.runtime().connected(); }};
  const HeadClient client{head.local_url(), network.token,
                          std::make_shared<HeadRetryPolicy>(WhenStalled::Wait, evidence)};
  const std::string id = submit_job(client, std::move(request), zip);
  // Slurm sends SIGTERM on scancel and at the time limit. The job then gets its grace, and its log is
  // followed.
  const std::jthread stopper{[&](const std::stop_token& finished) {
    try {
      await_stop([&] { return finished.stop_requested(); });
      if (!finished.stop_requested()) std::ignore = client.call("POST", job_route(id) + "/stop", "{}");
    } catch (const Error& error) {
      fmt::print(stderr, "Cannot stop the job: {}\n", error.what());
    }
  }};
  return follow_job(client, id);
}

int run_slurm_node(Arguments arguments) {
  if (arguments.size() != 2) throw InvalidArgument{"this is started by `troupe slurm` alone"};
  const TemporaryHome home;
  const std::string head = arguments[1];
  const MemberOptions options{.head = head,
                              .network = {.bind = head.starts_with("127.") ? "127.0.0.1" : "0.0.0.0",
                                          .token = home.token(std::nullopt)},
                              .state_folder = home.folder()};
  prepare_daemon(home);
  hold_stop_signals();
  const Member member{cluster_code(), options};
  await_stop([&] { return member.has_left(); });
  return 0;
}

}  // namespace troupe::cli
