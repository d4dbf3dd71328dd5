#include <troupe/train/gang.hpp>

#include "backend.hpp"
#include "config/config_rules.hpp"
#include "gang/marker_file.hpp"
#include "gang/rank_state.hpp"
#include "gang/run_watcher.hpp"
#include "registration.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

namespace troupe::train {
namespace {

using detail::GangActor;

/// Calls every rank. The first to fail is named at once, since the others may be waiting for it.
template <class Call>
auto call_every_rank(std::size_t ranks, const Call& call) {
  std::vector<std::invoke_result_t<Call, std::size_t>> answers(ranks);
  for (std::size_t rank = 0; rank < ranks; ++rank) answers[rank] = call(rank);
  for (const auto& answer : answers) troupe::detail::expect_no_reader(answer.object());
  for (auto pending = answers; !pending.empty();) {
    auto waited = wait(pending);
    for (const auto& answer : waited.ready) {
      try {
        answer.get();
      } catch (const Error& error) {
        const auto rank = static_cast<std::size_t>(std::ranges::find(answers, answer) - answers.begin());
        with_rank_prefix(rank, error).raise();
      }
    }
    pending = std::move(waited.pending);
  }
  return get_all(answers);
}

void check_gang_options(const GangOptions& options) {
  if (options.workers == 0 || options.workers > most_workers) {
    throw InvalidArgument{
        fmt::format("a gang's `workers` is {}; it must be from 1 to {}", options.workers, most_workers)};
  }
  if (options.timeout.count() <= 0) throw InvalidArgument{"a gang's `timeout` must be above 0"};
  if (options.gpu_share != 1 && (options.gpus.empty() || !(options.gpu_share > 0) || options.gpu_share > 1)) {
    throw InvalidArgument{"a gang's `gpu_share` must be above 0 and at most 1, and below 1 it needs `gpus`"};
  }
  if (options.gpus.empty()) return;
  if (options.device == DeviceChoice::Cpu)
    throw InvalidArgument{"a gang has `gpus`, but its `device` is the CPU"};
  if (options.gpus.size() != options.workers ||
      std::set(options.gpus.begin(), options.gpus.end()).size() != options.workers) {
    throw InvalidArgument{
        fmt::format("a gang's `gpus` must name a different GPU for each of its {} workers", options.workers)};
  }
}

GangActor::Assignment assignment_for(const GangOptions& options) {
  GangActor::Assignment assignment{.whole = options.whole, .keep_checkpoints = options.keep_checkpoints};
  datasets::FeedOptions feeding{
      .ranks = options.workers, .whole = options.whole, .patience = options.timeout};
  if (!options.checkpoints.empty()) {
    const Checkpoints checkpoints{options.checkpoints, options.keep_checkpoints};
    assignment.checkpoints = checkpoints.folder();
    const std::optional<std::uint64_t> step = options.datasets.empty() ? std::nullopt : checkpoints.newest();
    for (const auto& [name, text] : (step ? checkpoints.record_of(*step) : RunRecord{}).positions) {
      if (!options.datasets.contains(name) || options.whole.contains(name)) {
        throw InvalidArgument{
            fmt::format("{} was saved partway through the dataset \"{}\", which this gang does not split",
                        checkpoints.path_of(step.value_or(0)).string(), name)};
      }
      feeding.resume[name] = datasets::Position::parse(text);
    }
  }
  assignment.feeds = {options.datasets, feeding};
  assignment.start = feeding.resume;
  for (const auto& [name, dataset] : options.datasets) {
    if (!options.whole.contains(name)) assignment.start.try_emplace(name);
  }
  return assignment;
}

void require_shared(const std::string& folder, const std::vector<Actor<GangActor>>& ranks,
                    const std::vector<NodeId>& nodes) {
  const MarkerFile marker{folder};
  const std::vector<bool> seen = call_every_rank(ranks.size(), [&](std::size_t rank) {
    return ranks[rank].call<&GangActor::sees>(marker.file().string());
  });
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    if (seen[rank]) continue;
    throw IoError{
        fmt::format("rank {}, on node {}, does not see the same {} or cannot write there; every rank must, "
                    "so choose a folder on a file system that the nodes share, or in one s3:// store",
                    rank, to_string(nodes[rank]), folder)};
  }
}

}  // namespace

Gang::Gang(const Context& context, const GangOptions& options) : stop_requested_{options.stop_requested} {
  require_added(context);
  check_gang_options(options);
  const BackendChoice backend = choose_backend(options.gpus.empty() ? options.device : DeviceChoice::Cuda,
                                               options.workers, context.nodes());
  if (!backend.notice.empty()) context.warn(backend.notice);
  const GangActor::Assignment assignment = assignment_for(options);
  try {
    spawn_ranks(context, options, backend.device == DeviceChoice::Cuda);
    if (!assignment.checkpoints.empty()) require_shared(assignment.checkpoints, ranks_, nodes_);
    connect_ranks(context, options, backend.device, assignment);
  } catch (...) {
    end_ranks();
    throw;
  }
}

// Dropping the handles lets each idle actor shut its device and collective down in good order.
Gang::~Gang() = default;

void Gang::spawn_ranks(const Context& context, const GangOptions& options, bool on_gpus) {
  std::vector<Labels> places(options.workers);
  const auto gpus = options.gpus.empty() ? std::vector<ClusterGpu>{} : number_gpus(context.nodes());
  for (std::size_t rank = 0; rank < options.gpus.size(); ++rank) {
    if (options.gpus[rank] >= gpus.size()) {
      throw InvalidArgument{fmt::format("there is no GPU {}: the cluster has {}, numbered from 0",
                                        options.gpus[rank], gpus.size())};
    }
    places[rank] = {{"troupe.gpu", gpus[options.gpus[rank]].uuid}};
  }
  for (const Labels& place : places) {
    // The second call under way is `ask_to_stop`.
    ranks_.push_back(context.spawn<GangActor>({.gpus = on_gpus ? gpu_share_of_rank(options.gpu_share) : 0.0,
                                               .labels = place,
                                               .spread = true,
                                               .concurrency = 2}));
  }
  nodes_ =
      call_every_rank(ranks_.size(), [&](std::size_t rank) { return ranks_[rank].call<&GangActor::node>(); });
}

void Gang::connect_ranks(const Context& context, const GangOptions& options, DeviceChoice device,
                         const GangActor::Assignment& assignment) {
  const std::size_t world = ranks_.size();
  std::map<NodeId, std::string> hosts;
  for (const NodeInfo& node : context.nodes()) hosts[node.id] = node.host;
  const bool several_nodes = std::set(nodes_.begin(), nodes_.end()).size() > 1;
  const auto opened = call_every_rank(world, [&](std::size_t rank) {
    const auto neighbours =
        std::ranges::count(nodes_, hosts[nodes_[rank]], [&](NodeId node) { return hosts[node]; });
    return ranks_[rank].call<&GangActor::open>(GangActor::Opening{static_cast<std::uint8_t>(device), rank,
                                                                  world, static_cast<std::size_t>(neighbours),
                                                                  options.timeout.count(), several_nodes});
  });
  device_name_ = opened[0].first;

  std::vector<std::string> introductions(world);
  std::ranges::transform(opened, introductions.begin(), [](const auto& answer) { return answer.second; });
  // Over the network these grow with the square of the ranks, so they are stored once.
  const auto stored = context.put(introductions);
  call_every_rank(
      world, [&](std::size_t rank) { return ranks_[rank].call<&GangActor::connect>(stored, assignment); });
}

void Gang::end_ranks() noexcept {
  for (const auto& rank : std::exchange(ranks_, {})) {
    try {
      rank.kill();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the cluster is gone, and the actor with it.
    }
  }
}

void Gang::follow(std::vector<Stream<Metrics>>& runs, const OnReport& on_report) {
  if (runs.empty()) throw InvalidArgument{"this gang has failed, and cannot run again; start another"};
  try {
    watch_runs(runs, on_report, [&] {
      if (!stop_requested_ || !stop_requested_()) return;
      stop_requested_ = nullptr;
      static_cast<void>(ranks_.front().call<&GangActor::ask_to_stop>());
    });
  } catch (...) {
    end_ranks();
    throw;
  }
}

}  // namespace troupe::train
