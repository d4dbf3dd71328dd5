#pragma once

#include <troupe/runtime/cluster_info.hpp>
#include <troupe/runtime/context.hpp>
#include <troupe/runtime/registry.hpp>

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace troupe {

namespace detail {
class Session;
}  // namespace detail

/// What one node of an embedded cluster offers. Whatever is left out is an equal share of the machine.
struct NodeOptions {
  std::optional<double> cpus;                    ///< At least 1 by default.
  std::optional<std::vector<std::string>> gpus;  ///< UUIDs. By default the nodes divide the visible GPUs.
  /// The bytes of memory that tasks and actors can reserve. By default, an equal share of the machine's.
  std::optional<std::uint64_t> memory;
  /// Custom resources that tasks and actors can reserve, such as {"licences", 2}. None by default.
  std::map<std::string, double> resources;
  /// Labels that tasks and actors can require of their node. None by default.
  Labels labels;
  /// The object store's size in bytes. Objects past it spill to disk. 30% of `memory` by default.
  std::optional<std::uint64_t> store_bytes;
  std::string spill_folder;  ///< By default, in the temporary folder.
  /// Bounds the real memory of all the node's workers together. `memory` is only a count for placement.
  std::optional<std::uint64_t> memory_limit;
  /// Device arrays past this, on one GPU, spill to the host. Half of the GPU's memory by default.
  std::optional<std::uint64_t> gpu_store_bytes;

  bool operator==(const NodeOptions&) const = default;
};

/// What a call does when `StartOptions::max_unfinished_calls` is reached.
enum class WhenFull : std::uint8_t {
  Wait,    ///< Blocks until another call has finished.
  Refuse,  ///< Throws LimitExceeded.
};

inline constexpr Duration default_head_grace = std::chrono::minutes{5};

/// How `start` joins or embeds a cluster. By default it joins the cluster at TROUPE_ADDRESS, or embeds one
/// node if that variable is not set.
struct StartOptions {
  /// A cluster to join: a head's HOST:PORT, or another runtime's `address()`. By default TROUPE_ADDRESS,
  /// and if that is not set, or this is "", a cluster is embedded. The fields up to `tcp` describe an
  /// embedded cluster, and setting them while joining one is an error.
  std::optional<std::string> address;
  std::optional<int> nodes;               ///< How many; by default as many as `node_options`, or 1.
  std::vector<NodeOptions> node_options;  ///< One for each node, or one for all.
  std::optional<bool> locality;           ///< Whether tasks may be placed by locality. On by default.
  bool tcp = false;                       ///< Link the nodes by loopback TCP rather than Unix sockets.

  Settings settings;     ///< For the registry's set-up functions, and `Context::settings()`.
  std::string timeline;  ///< A file to write every call to, for Perfetto.
  /// Receives warnings and workers' output, one line at a time, never on two threads at once. By default
  /// workers' standard output goes to standard output, and the rest to standard error.
  std::function<void(const LogRecord&)> log;
  Duration warn_after = std::chrono::seconds{10};  ///< A request that waits this long says why.
  std::vector<std::string> worker_prefix;          ///< A command to run workers under, such as gdb.
  /// For a head's HOST:PORT. By default TROUPE_TOKEN, or else the file `token` in TROUPE_HOME.
  std::optional<std::string> token;

  /// These two are for a host that cannot be started again as a worker, and so never calls
  /// `serve_if_worker`. Either the path of a program that registers the same names and does call it,
  std::string worker_executable;
  /// or workers and one node as threads of this process. A crash in a call is then the host's crash, and a
  /// call can only be asked to stop.
  bool worker_threads = false;

  /// Bounds the calls of tasks and methods that this program has made and that have not finished.
  std::optional<std::size_t> max_unfinished_calls;
  WhenFull when_full = WhenFull::Wait;

  /// How long an embedded cluster's work outlives a dead or frozen head; `default_head_grace` by default.
  /// With 0 a dead head is not started again. Not for `worker_threads`, whose head is a part of this process.
  std::optional<Duration> head_grace;

  /// Where an embedded cluster stores durable actors. It is made if it is missing. A standalone cluster uses
  /// its head's folder, so setting this while joining one is an error.
  std::string state_folder;
};

/// A program's connection to a cluster, and the cluster itself if it is embedded. Callable from any thread.
///
/// While the head is dead or frozen, what needs it waits. If the runtime joined a head's HOST:PORT and loses
/// that cluster for good, calls fail with Disconnected until it has joined again, which it keeps trying.
/// Futures and handles from before stay disconnected.
class Runtime : public Context {
 public:
  /// Use `start`.
  explicit Runtime(std::unique_ptr<detail::Session> session);
  Runtime(Runtime&& other) noexcept;
  Runtime& operator=(Runtime&& other) noexcept;
  ~Runtime();

  /// Ends this program's tasks and its actors that are not detached, and an embedded cluster with
  /// them. Unfinished futures fail with Disconnected. The destructor does this too.
  void shutdown() noexcept;
  /// Refuses new calls with Disconnected, gives the unfinished ones and their continuations `time` to
  /// finish, and then shuts down. Returns whether they all did.
  bool shutdown_within(Duration time) noexcept;

  /// False once it has shut down, and while its cluster is lost.
  [[nodiscard]] bool connected() const;

  /// What another program sets TROUPE_ADDRESS to, to join this cluster. An embedded cluster admits only
  /// this user's programs on this machine.
  [[nodiscard]] std::string address() const;
  /// Whether the cluster's nodes were started by this runtime, and end with it.
  [[nodiscard]] bool embedded() const;

  /// Adds a node to an embedded cluster, and waits until it has joined.
  NodeId add_node(const NodeOptions& options = {});

 private:
  [[nodiscard]] detail::Session& session() const;

  std::unique_ptr<detail::Session> session_;
};

/// Call this early in `main`, once the registry is full. Troupe starts the program again for each
/// worker, embedded node and head, with the same arguments, and in those processes this never returns.
void serve_if_worker(const Registry& code, int argc, const char* const* argv);

/// Joins or embeds a cluster. Throws InvalidArgument if `code` has not been through `serve_if_worker`,
/// unless `options` say where else workers come from.
[[nodiscard]] Runtime start(const Registry& code, const StartOptions& options = {});

}  // namespace troupe
