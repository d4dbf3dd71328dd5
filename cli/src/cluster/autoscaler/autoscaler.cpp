#include "cluster/autoscaler/autoscaler.hpp"

#include <troupe/actors/cluster.hpp>

#include "cluster/home.hpp"
#include "protocol/demand.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <future>
#include <set>

namespace troupe::cli {
namespace {

using namespace std::chrono_literals;

constexpr Duration scaling_interval = 1s;
/// Asking a provider costs it more than asking the head, so that is done more often only while it matters.
constexpr Duration busy_list_interval = 5s;
constexpr Duration quiet_list_interval = 60s;
constexpr Duration removal_retry_interval = 30s;
constexpr std::size_t decisions_remembered = 100;
constexpr std::size_t max_removals_at_once = 64;

Fleet::Time steady_now() { return std::chrono::steady_clock::now(); }

std::unique_ptr<Provider> provider_for(const AutoscalerConfig& config, const ClusterAccess& cluster) try {
  if (config.provider == ProviderKind::Slurm) return slurm_provider(config, cluster);
  if (config.provider == ProviderKind::Kubernetes) return kubernetes_provider(config, cluster);
  return command_provider(config, cluster);
} catch (const Error& error) {
  throw InvalidArgument{std::string{"--autoscale: "} + error.what()};
}

/// For `troupe stop` to name, even if it has had to kill the head.
void record_machines_left(const std::set<std::string>& ids) try {
  std::string lines;
  for (const std::string& id : ids) lines += id + "\n";
  replace_file(Home{}.machines_left_file(), lines);
} catch (const Error&) {  // NOLINT(*-empty-catch): a full disk must not keep the machines running.
}

std::vector<std::string> start_options_for(const std::string& id, const NodeType& type,
                                           const std::string& address) {
  std::vector<std::string> options{"--address", address, "--block", "--cpus",
                                   fmt::format("{}", type.capacity.cpus)};
  const auto add = [&](const char* option, std::string value) {
    options.insert(options.end(), {option, std::move(value)});
  };
  const auto add_default = [&](const char* option, const char* value) {
    const auto is_it = [&](const std::string& given) { return given.substr(0, given.find('=')) == option; };
    if (std::ranges::none_of(type.start_options, is_it)) add(option, value);
  };
  if (type.capacity.memory > 0) add("--memory", std::to_string(type.capacity.memory));
  for (const auto& [name, amount] : type.capacity.custom)
    add("--resource", fmt::format("{}={}", name, amount));
  Labels labels = labels_of(type);
  labels[detail::machine_label] = id;
  for (const auto& [name, value] : labels) add("--label", fmt::format("{}={}", name, value));
  if (type.capacity.gpus == 0) add_default("--gpus", "none");
  add_default("--bind", address.starts_with("127.") ? "127.0.0.1" : "0.0.0.0");
  add_default("--drain-for", "25");  // Slurm and Kubernetes both allow 30 s by default.
  options.insert(options.end(), type.start_options.begin(), type.start_options.end());
  return options;
}

}  // namespace

Autoscaler::Autoscaler(const Context& context, AutoscalerConfig config, std::string address,
                       const ClusterAccess& cluster, Log log)
    : context_{context},
      config_{std::move(config)},
      address_{std::move(address)},
      log_{std::move(log)},
      provider_{provider_for(config_, cluster)},
      fleet_{cluster.name} {
  std::vector<detail::ExpectedNodes> expected;
  expected.reserve(config_.types.size());
  for (const NodeType& type : config_.types) expected.push_back({type.capacity, labels_of(type), type.max});
  detail::expect_nodes(context_, expected);
  record_machines_left({});
  thread_ = std::jthread{[this](const std::stop_token& stop) { run(stop); }};
}

void Autoscaler::run(const std::stop_token& stop) {
  std::condition_variable_any never_signalled;
  while (!stop.stop_requested()) {
    std::optional<std::string> failure;
    try {
      scale(stop);
    } catch (const std::exception& error) {
      failure = error.what();
    }
    std::unique_lock lock{mutex_};
    if (failure) notes_ = {"It cannot go on for now: " + *failure};
    never_signalled.wait_for(lock, stop, scaling_interval, [] { return false; });
  }
}

/// Without a list it could start more than the maximum, so a failure holds up all else.
void Autoscaler::list_if_due() {
  const auto is_changing = [](const MachineView& machine) {
    return machine.stage != MachineView::Stage::Serving;
  };
  const bool is_busy =
      !list_failure_.empty() || std::ranges::any_of(fleet_.machines(steady_now()), is_changing);
  if (listed_at_ == Time{} ||
      steady_now() - listed_at_ >= (is_busy ? busy_list_interval : quiet_list_interval)) {
    try {
      fleet_.on_listed(provider_->list(), steady_now());
      list_failure_.clear();
    } catch (const std::exception& error) {
      if (std::exchange(list_failure_, error.what()) != error.what())
        decide("Cannot list the machines: " + list_failure_);
    }
    listed_at_ = steady_now();
  }
  if (!list_failure_.empty()) throw IoError{list_failure_};
}

void Autoscaler::scale(const std::stop_token& stop) {
  list_if_due();
  ScalingSnapshot snapshot{.demand = detail::list_demand(context_)};
  for (const detail::NodeLoad* node : fleet_.on_nodes(snapshot.demand.nodes, steady_now())) greet(node->info);
  snapshot.machines = fleet_.machines(steady_now());
  snapshot.pauses = fleet_.pauses(steady_now());
  std::vector<std::string> notes;
  for (MachineView& machine : snapshot.machines) {
    const bool may_go =
        machine.stage == MachineView::Stage::Serving && machine.idle_for >= config_.idle_timeout;
    if (!may_go || !detail::holds_results(context_, machine.node)) continue;
    machine.idle_for.reset();
    notes.push_back(fmt::format("Node {} is idle, but stays for its results or for a program attached to it.",
                                to_string(machine.node)));
  }

  const ScalingPlan plan = plan_scaling(config_, snapshot);
  for (const ScalingPlan::Drain& drain : plan.drains) {  // First, while the snapshot is fresh.
    drain_node(context_, drain.node);
    fleet_.on_drained(drain.node, steady_now());
    decide(fmt::format("Drains node {}: {}.", to_string(drain.node), drain.why));
  }
  for (const ScalingPlan::Removal& removal : plan.removals) {
    if (!stop.stop_requested()) remove(removal);
  }
  for (const ScalingPlan::Start& one : plan.starts) {
    if (!stop.stop_requested() && fleet_.pauses(steady_now())[one.type] <= Duration::zero()) start(one);
  }
  notes.insert(notes.begin(), plan.notes.begin(), plan.notes.end());
  const std::lock_guard lock{mutex_};
  notes_ = std::move(notes);
  machines_ = fleet_.machines(steady_now());
}

void Autoscaler::greet(const NodeInfo& node) {
  const std::string& id = node.labels.at(detail::machine_label);
  const std::string joined = fmt::format("{} has joined as node {}", id, to_string(node.id));
  const auto type = std::ranges::find(config_.types, fleet_.type_of(id), &NodeType::name);
  const auto promised =
      type != config_.types.end() ? detail::Amounts::from(type->capacity) : detail::Amounts{};
  if (const auto lacking = detail::Amounts::from(node.capacity).lacks(promised)) {
    decide(fmt::format("{}, but lacks the {} of its type. {}", joined, *lacking, back_off(type->name)));
    return;
  }
  decide(joined + ".");
}

std::string Autoscaler::back_off(const std::string& type) {
  const auto pause = std::chrono::ceil<std::chrono::seconds>(fleet_.on_failure(type, steady_now()));
  return fmt::format("No {} is started for {} s.", type, pause.count());
}

void Autoscaler::start(const ScalingPlan::Start& start) {
  const NodeType& type = *std::ranges::find(config_.types, start.type, &NodeType::name);
  const std::string id = fleet_.new_id(type);
  try {
    provider_->start(id, type, start_options_for(id, type, address_));
    fleet_.on_started(id, steady_now());
    decide(fmt::format("Starts {}: {}.", id, start.why));
  } catch (const std::exception& error) {
    listed_at_ = {};  // It may exist all the same.
    decide(fmt::format("Cannot start {}: {}. {}", id, error.what(), back_off(type.name)));
  }
}

void Autoscaler::remove(const ScalingPlan::Removal& removal) {
  const std::string& id = removal.machine;
  if (steady_now() < removal_retries_[id]) return;
  try {
    provider_->remove(id);
    fleet_.on_removed(id, steady_now());
    listed_at_ = {};
  } catch (const std::exception& error) {
    decide(fmt::format("Cannot remove {}: {}.", id, error.what()));
    if (!fleet_.forget_if_unlisted(id)) {
      removal_retries_[id] = steady_now() + removal_retry_interval;
      return;
    }
  }
  removal_retries_.erase(id);
  std::string text = fmt::format("Removes {}: {}.", id, removal.why);
  if (removal.is_failure) text += " " + back_off(fleet_.type_of(id));
  if (removal.is_failure && address_.starts_with("127."))
    text += " If it is not this machine, the head needs --bind 0.0.0.0.";
  decide(std::move(text));
}

void Autoscaler::remove_all() {
  thread_ = {};
  std::set<std::string> left;
  const auto record = [&] {
    for (const MachineView& machine : fleet_.machines(steady_now())) left.insert(machine.id);
    record_machines_left(left);
  };
  record();
  try {
    fleet_.on_listed(provider_->list(), steady_now());
    record();
  } catch (const std::exception& error) {
    decide(std::string{"Cannot list the machines: "} + error.what());
  }
  std::deque<std::pair<std::string, std::future<void>>> removals;
  const auto finish_oldest = [&] {
    auto [id, removal] = std::move(removals.front());
    removals.pop_front();
    try {
      removal.get();
      decide(fmt::format("Removes {}: the head is stopping.", id));
    } catch (const std::exception& error) {
      decide(fmt::format("Cannot remove {}: {}.", id, error.what()));
      if (!fleet_.forget_if_unlisted(id)) return;
    }
    left.erase(id);
    record_machines_left(left);
  };
  for (const MachineView& machine : fleet_.machines(steady_now())) {
    if (removals.size() == max_removals_at_once) finish_oldest();
    removals.emplace_back(machine.id,
                          std::async(std::launch::async, &Provider::remove, provider_.get(), machine.id));
  }
  while (!removals.empty()) finish_oldest();
}

void Autoscaler::decide(std::string text) {
  log_("(autoscaler) " + text);
  const std::lock_guard lock{mutex_};
  decisions_.emplace_front(steady_now(), std::move(text));
  if (decisions_.size() > decisions_remembered) decisions_.pop_back();
}

Json Autoscaler::report() const {
  using Stage = MachineView::Stage;
  const std::lock_guard lock{mutex_};
  Json types = Json::array();
  for (const NodeType& type : config_.types) {
    const auto count = [&](Stage stage) {
      return std::ranges::count_if(
          machines_, [&](const MachineView& one) { return one.type == type.name && one.stage == stage; });
    };
    types.push_back({{"name", type.name},
                     {"min", type.min},
                     {"max", type.max},
                     {"serving", count(Stage::Serving)},
                     {"starting", count(Stage::Starting)},
                     {"draining", count(Stage::Draining)}});
  }
  Json decisions = Json::array();
  for (const auto& [time, text] : decisions_)
    decisions.push_back(
        {{"age_s", std::chrono::duration<double>{steady_now() - time}.count()}, {"text", text}});
  return {
      {"provider", name_of(config_.provider)}, {"types", types}, {"notes", notes_}, {"decisions", decisions}};
}

}  // namespace troupe::cli
