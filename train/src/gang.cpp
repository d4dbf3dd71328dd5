#include <troupe/train/gang.hpp>

#include "backend.hpp"
#include "registration.hpp"

#include <algorithm>
#include <optional>
#include <set>

namespace troupe::train {
namespace detail {

struct GangActor::Opening {
  std::uint8_t device = 0;
  std::size_t rank = 0;
  std::size_t world = 0;
  std::size_t ranks_on_machine = 0;
  std::int64_t timeout_ms = 0;

  MSGPACK_DEFINE(device, rank, world, ranks_on_machine, timeout_ms)
};

struct GangActor::Connection {
  std::unique_ptr<RankBackend> backend;
  std::unique_ptr<compute::Collective> collective;
};

GangActor::GangActor(Context& context) : context_{context}, connection_{std::make_unique<Connection>()} {}
GangActor::~GangActor() = default;

NodeId GangActor::node() { return context_.node(); }

std::pair<std::string, std::string> GangActor::open(const Opening& opening) {
  connection_->backend = open_rank_backend({.device = static_cast<DeviceChoice>(opening.device),
                                            .rank = {opening.rank},
                                            .world = {opening.world},
                                            .ranks_on_machine = opening.ranks_on_machine,
                                            .timeout = std::chrono::milliseconds{opening.timeout_ms}});
  return {connection_->backend->device().name(), connection_->backend->introduction()};
}

void GangActor::connect(const std::vector<std::string>& introductions) {
  connection_->collective = connection_->backend->connect(introductions);
}

void GangActor::run_as_member(Yield<Metrics>& reports, const std::function<void(Member&)>& body) {
  try {
    Member member{context_, connection_->backend->device(), *connection_->collective, reports};
    body(member);
  } catch (const Timeout& error) {
    throw TaskFailed{error.what()};  // To the driver, Timeout means that a rank is still running.
  }
}

}  // namespace detail

namespace {

using detail::GangActor;

/// Follows every rank's run to its end, and throws the cause if one fails.
class RunWatcher {
 public:
  RunWatcher(std::vector<Stream<Metrics>>& runs, const std::function<void(const Metrics&)>& on_report)
      : runs_{runs}, on_report_{on_report} {
    for (std::size_t rank = 0; rank < runs.size(); ++rank) running_.insert(rank);
  }

  void watch() {
    while (!running_.empty() && std::chrono::steady_clock::now() < give_up_) {
      if (advance(*running_.begin(), patience)) continue;
      // That rank may be waiting for one that has failed.
      for (const std::size_t rank : std::set{running_}) advance(rank, {});
    }
    if (symptom_) symptom_->raise();
  }

 private:
  static constexpr std::chrono::milliseconds patience{200};
  /// How long the other ranks get to say what went wrong, once one has lost touch with them.
  static constexpr std::chrono::seconds time_to_explain{10};

  /// Takes a rank's next report, or notes its end. Returns false if neither came in time.
  bool advance(std::size_t rank, Duration timeout) {
    std::optional<Metrics> report;
    try {
      report = runs_[rank].next(timeout);
    } catch (const Timeout&) {
      return false;
    } catch (const Error& error) {
      const Error blamed{error.code(), "rank " + std::to_string(rank) + ": " + error.what()};
      // One failure makes every other rank fail with PeerLost, so any other error is nearer the cause.
      if (error.code() != ErrorCode::PeerLost) blamed.raise();
      if (!symptom_) symptom_ = blamed;
      give_up_ = std::min(give_up_, std::chrono::steady_clock::now() + time_to_explain);
    }
    if (!report) running_.erase(rank);
    if (report && on_report_) on_report_(*report);
    return true;
  }

  std::vector<Stream<Metrics>>& runs_;
  const std::function<void(const Metrics&)>& on_report_;
  std::set<std::size_t> running_;
  std::optional<Error> symptom_;
  std::chrono::steady_clock::time_point give_up_ = std::chrono::steady_clock::time_point::max();
};

template <class Result, class Call>
std::vector<Future<Result>> for_every_rank(std::size_t ranks, const Call& call) {
  std::vector<Future<Result>> results(ranks);
  for (std::size_t rank = 0; rank < ranks; ++rank) results[rank] = call(rank);
  return results;
}

}  // namespace

void add_gang_actor(Registry& code) {
  code.add_actor<GangActor>(detail::gang_actor_name)
      .add<&GangActor::node>("node")
      .add<&GangActor::open>("open")
      .add<&GangActor::connect>("connect");
}

Gang::Gang(const Context& context, const GangOptions& options) {
  require_added(context);
  const std::size_t world = options.workers;
  if (world == 0) throw InvalidArgument{"a gang's `workers` is 0; it must be at least 1"};
  if (options.timeout.count() <= 0) throw InvalidArgument{"a gang's `timeout` must be above 0"};
  const BackendChoice backend = choose_backend(options.device, world, context.nodes());
  if (!backend.notice.empty()) context.warn(backend.notice);
  while (ranks_.size() < world) {
    ranks_.push_back(context.spawn<GangActor>({.gpus = backend.gpus_per_rank, .spread = true}));
  }
  nodes_ = get_all(
      for_every_rank<NodeId>(world, [&](std::size_t rank) { return ranks_[rank].call<&GangActor::node>(); }));

  std::map<NodeId, std::string> hosts;
  for (const NodeInfo& node : context.nodes()) hosts[node.id] = node.host;
  const auto opened =
      get_all(for_every_rank<std::pair<std::string, std::string>>(world, [&](std::size_t rank) {
        const auto neighbours =
            std::ranges::count(nodes_, hosts[nodes_[rank]], [&](NodeId node) { return hosts[node]; });
        return ranks_[rank].call<&GangActor::open>(
            GangActor::Opening{static_cast<std::uint8_t>(backend.device), rank, world,
                               static_cast<std::size_t>(neighbours), options.timeout.count()});
      }));
  device_name_ = opened[0].first;

  std::vector<std::string> introductions(world);
  std::ranges::transform(opened, introductions.begin(), [](const auto& answer) { return answer.second; });
  get_all(for_every_rank<void>(
      world, [&](std::size_t rank) { return ranks_[rank].call<&GangActor::connect>(introductions); }));
}

// Dropping the handles lets each idle actor shut its device and collective down in good order.
Gang::~Gang() = default;

void Gang::end_ranks() noexcept {
  for (const auto& rank : std::exchange(ranks_, {})) {
    try {
      rank.kill();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the cluster is gone, and the actor with it.
    }
  }
}

void Gang::follow(std::vector<Stream<Metrics>>& runs, const std::function<void(const Metrics&)>& on_report) {
  if (runs.empty()) throw InvalidArgument{"this gang has failed, and cannot run again; start another"};
  try {
    RunWatcher{runs, on_report}.watch();
  } catch (...) {
    end_ranks();
    throw;
  }
}

}  // namespace troupe::train
