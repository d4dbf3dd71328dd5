#include "options.hpp"

#include <fmt/core.h>

namespace troupe::detail {
namespace {

constexpr int default_stream_window = 16;
constexpr std::size_t max_bundles = 10'000;
constexpr std::size_t longest_name = 1024;

int at_least(int least, std::string_view name, int value) {
  if (value < least)
    throw InvalidArgument{fmt::format("`{}` is {}; it must be at least {}", name, value, least)};
  return value;
}

void check_memory_limit(std::uint64_t bytes) {
  if (bytes >= smallest_memory_limit) return;
  throw InvalidArgument{
      fmt::format("`memory_limit` is {} bytes; it must be at least {}", bytes, smallest_memory_limit)};
}

/// CallOptions and ActorOptions share these fields.
template <class Options>
Demand demand_of(const Options& options) {
  Demand demand{.need = Amounts::from({options.cpus, options.gpus, options.memory, options.resources}),
                .labels = options.labels,
                .node = options.node,
                .bundle = options.bundle,
                .spread = options.spread,
                .wait_for_nodes = options.wait_for_nodes};
  if (const ObjectRef& group = options.group.ready().object()) demand.group = group->id;
  if (options.bundle && !demand.group) throw InvalidArgument{"`bundle` is set, but `group` is not"};
  if (options.bundle) at_least(0, "bundle", *options.bundle);
  if (options.spread && (options.node || options.bundle)) {
    throw InvalidArgument{"`spread` cannot be combined with `node` or `bundle`, which leave no choice"};
  }
  return demand;
}

/// CallOptions and MethodOptions share these fields.
template <class Options>
CallSpec spec_of(const Code& code, const Options& options) {
  if (options.time_limit && *options.time_limit <= Duration::zero()) {
    throw InvalidArgument{"`time_limit` must be more than zero"};
  }
  if (options.stream_window && !code.callable.streams) {
    throw InvalidArgument{"`stream_window` is set, but " + code.name + " does not yield"};
  }
  const int window = at_least(1, "stream_window", options.stream_window.value_or(default_stream_window));
  return {.code = &code,
          .retries = at_least(0, "retries", options.retries),
          .stream_window = static_cast<std::uint32_t>(window),
          .time_limit = options.time_limit};
}

CallSpec spec_with(const Code& function, const CallOptions& options, bool cluster_locality) {
  CallSpec spec = spec_of(function, options);
  Demand demand = demand_of(options);
  if (demand.need == Amounts{}) {
    throw InvalidArgument{
        "`cpus` is 0 and nothing else is asked for, so nothing would limit the workers started"};
  }
  if (options.max_calls) demand.max_calls = at_least(1, "max_calls", *options.max_calls);
  if (options.memory_limit) {
    spec.memory_limit = *options.memory_limit;
    check_memory_limit(spec.memory_limit);
    if (options.max_calls > 1) {
      throw InvalidArgument{
          "`max_calls` must be 1 with `memory_limit`, which counts all of a worker's memory"};
    }
    demand.max_calls = 1;
  }
  demand.own_worker = demand.need.gpus > 0 || demand.max_calls;
  if (options.retries == 0) demand.isolation = TaskIsolation::AtMostOnce;
  if (options.time_limit) demand.isolation = TaskIsolation::TimeLimited;

  const bool placed_otherwise = options.spread || options.node || options.bundle;
  if (options.locality == true && !cluster_locality) {
    throw InvalidArgument{"`locality` is on for this call, but the cluster was started with it off"};
  }
  if (options.locality == true && placed_otherwise) {
    throw InvalidArgument{"`locality` cannot be combined with `spread`, `node` or `bundle`"};
  }
  spec.locality = options.locality.value_or(cluster_locality && !placed_otherwise);
  spec.demand = std::make_shared<const Demand>(std::move(demand));
  spec.target = options.group.ready().object();
  return spec;
}

}  // namespace

CallSpec task_spec(const Code& function, const CallOptions* options, bool cluster_locality) {
  if (options != nullptr) return spec_with(function, *options, cluster_locality);
  static const CallOptions defaults;
  static const Demand one_cpu = demand_of(defaults);
  CallSpec spec = spec_of(function, defaults);
  spec.demand = {std::shared_ptr<void>{}, &one_cpu};  // Owned by nobody, so copies count nothing.
  spec.locality = cluster_locality;
  return spec;
}

CallSpec method_spec(const Code& method, const MethodOptions& options) { return spec_of(method, options); }

ActorSpec actor_spec(const Code& constructor, const ActorOptions& options) {
  if (options.name.empty() && (options.detached || !options.name_space.empty())) {
    throw InvalidArgument{"`detached` and `name_space` need a `name`"};
  }
  if (options.name.size() > longest_name || options.name_space.size() > longest_name) {
    throw LimitExceeded{
        fmt::format("an actor's name or namespace is past the limit of {} bytes", longest_name)};
  }
  Demand demand = demand_of(options);
  if (options.shared_worker && demand != Demand{}) {
    throw InvalidArgument{"an actor with `shared_worker` cannot ask for resources or a place of its own"};
  }
  if (options.memory_limit) check_memory_limit(*options.memory_limit);
  if (options.shared_worker && options.memory_limit) {
    throw InvalidArgument{
        "an actor with `shared_worker` cannot have a `memory_limit`, which is on a process"};
  }
  if (options.detached && demand.group) {
    throw InvalidArgument{"a `detached` actor cannot be in a `group`, which ends with its program"};
  }
  demand.own_worker = true;
  return {.type = constructor.name,
          .constructor = constructor.id,
          .name = options.name,
          .name_space = options.name_space,
          .detached = options.detached,
          .demand = std::move(demand),
          .restarts = at_least(0, "restarts", options.restarts),
          .concurrency = at_least(1, "concurrency", options.concurrency),
          .shared_worker = options.shared_worker};
}

ActorExtras actor_extras(const Code& constructor, const ActorTraits& traits, const ActorOptions& options) {
  if (options.snapshot_every && !options.durable) throw InvalidArgument{"`snapshot_every` needs `durable`"};
  if (options.snapshot_every && *options.snapshot_every <= Duration::zero())
    throw InvalidArgument{"`snapshot_every` must be more than zero"};
  if (options.durable && options.name.empty())
    throw InvalidArgument{"`durable` needs a `name`, under which the state is stored"};
  if (options.durable && traits.kept.empty()) {
    throw InvalidArgument{
        "`durable` is set, but " + constructor.name +
        " keeps no member. Name them in the Registry: add_actor<A>(...).keep<&A::member>()"};
  }
  if (options.durable && !options.snapshot_every && options.concurrency > 1) {
    throw InvalidArgument{
        "a `durable` actor stores each call whole, so its `concurrency` must be 1, unless `snapshot_every` "
        "is set"};
  }
  return {options.name.empty() ? "" : build_of(constructor.callable),
          constructor.has_details ? constructor.schema : "", options.durable, options.snapshot_every};
}

ReserveGroup group_request(const GroupOptions& options) {
  if (options.bundles.empty() || options.bundles.size() > max_bundles) {
    throw InvalidArgument{fmt::format("`bundles` has {} entries; it must have from 1 to {}",
                                      options.bundles.size(), max_bundles)};
  }
  ReserveGroup request{.strategy = options.strategy, .wait_for_nodes = options.wait_for_nodes};
  for (const Resources& bundle : options.bundles) request.bundles.push_back(Amounts::from(bundle));
  return request;
}

}  // namespace troupe::detail
