#include <troupe/runtime/actor_group.hpp>
#include <troupe/runtime/context.hpp>

#include <algorithm>

#include "core.hpp"
#include "fibers/thread_origin.hpp"
#include "options.hpp"

namespace troupe {

using detail::Core;
using detail::EventLoop;
using detail::ObjectRef;

namespace detail {
namespace {

/// The task that is making a call, if one is.
ObjectId parent_of_call(const Core& core) {
  FiberCall* task = current_call(core.fibers);
  if (task == nullptr) return {};
  task->on_child();
  return task->id();
}

}  // namespace

std::vector<Input> encode_inputs(Core& core, Arguments arguments) {
  std::vector<Input> inputs(arguments.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (arguments[i].future != nullptr) {
      inputs[i].future = *arguments[i].future;
      core.check_own(inputs[i].future);
      continue;
    }
    Payload value = core.store.encode(arguments[i].value, core.transport.self());
    if (value.block) {
      const EventLoop::Locked locked{core.loop};
      inputs[i].future = core.caller.objects.make();
      core.caller.objects.settle(inputs[i].future, std::move(value));
    } else {
      inputs[i].literal = std::move(value);
    }
  }
  return inputs;
}

ObjectRef submit_method(const ObjectRef& actor, const CodeKey& method, const MethodOptions& options,
                        Arguments arguments) {
  Core& core = Core::of(actor);
  CallSpec spec = method_spec(core.code.at(method), options);
  spec.inputs = encode_inputs(core, arguments);
  spec.target = actor;
  const EventLoop::Locked locked{core.loop};
  core.admission.admit();
  ObjectRef result = core.caller.objects.make();
  core.caller.actors.submit(std::move(spec), result, parent_of_call(core));
  core.admission.count_call();
  return result;
}

std::vector<ObjectRef> submit_to_all(std::span<const ObjectRef> actors, const CodeKey& method,
                                     const MethodOptions& options, Arguments arguments) {
  if (actors.empty()) throw InvalidArgument{"an empty ActorGroup was used"};
  Core& core = Core::of(actors.front());
  for (const ObjectRef& actor : actors) core.check_own(actor);
  CallSpec spec = method_spec(core.code.at(method), options);
  spec.inputs = encode_inputs(core, arguments);
  std::vector<ObjectRef> results;
  results.reserve(actors.size());
  const EventLoop::Locked locked{core.loop};
  for (const ObjectRef& actor : actors) {
    core.admission.admit();
    spec.target = actor;
    core.caller.actors.submit(spec, results.emplace_back(core.caller.objects.make()), parent_of_call(core));
    core.admission.count_call();
  }
  return results;
}

void kill_actor(const ObjectRef& actor) {
  Core& core = Core::of(actor);
  const EventLoop::Locked locked{core.loop};
  core.rpc.ask(head_address, KillActor{.actor = actor->id});
}

ObjectRef death_of(const ObjectRef& actor) {
  Core& core = Core::of(actor);
  const EventLoop::Locked locked{core.loop};
  core.loop.check_connected();
  return core.caller.actors.death_of(actor);
}

bool is_known_dead(const ObjectRef& actor) {
  Core& core = Core::of(actor);
  const EventLoop::Locked locked{core.loop};
  return core.caller.actors.is_known_dead(actor);
}

void await_news_of_deaths(const ObjectRef& any_actor) {
  Core& core = Core::of(any_actor);
  const EventLoop::Locked locked{core.loop};
  core.rpc.ask(head_address, FindActor{});
}

ObjectRef restart_of(const ObjectRef& actor, std::uint32_t seen) {
  Core& core = Core::of(actor);
  const EventLoop::Locked locked{core.loop};
  core.loop.check_connected();
  return core.caller.actors.incarnation_of(actor, std::uint64_t{seen} + 1);
}

void send_warning(Core& core, std::string text) {
  const EventLoop::Locked locked{core.loop};
  const Log warning = Log::warning(std::move(text));
  if (const std::optional<ActorName> log = core.reports.actor_log(); log && !core.loop.disconnection())
    core.rpc.ask(
        actor_logs_address,
        AppendActorLog{.log = *log, .lines = warning, .is_only_copy = core.reports.is_driver_gone()});
  core.reports.send(warning);
}

}  // namespace detail

Core& Context::core() const {
  if (!core_) throw Disconnected{"this Runtime has been moved from"};
  return core_->latest();
}

ObjectRef Context::submit_task(const detail::CodeKey& function, const CallOptions* options,
                               detail::Arguments arguments) const {
  Core& core = this->core();
  detail::CallSpec spec = detail::task_spec(core.code.at(function), options, core.welcome.locality);
  if (spec.target) core.check_own(spec.target);
  spec.inputs = detail::encode_inputs(core, arguments);
  const EventLoop::Locked locked{core.loop};
  core.admission.admit();
  ObjectRef result = core.caller.objects.make();
  core.caller.calls.add(std::move(spec), result, core.caller.tasks, detail::parent_of_call(core));
  core.admission.count_call();
  return result;
}

ObjectRef Context::store(detail::Encodable value) const {
  Core& core = this->core();
  detail::Payload payload = core.store.encode(value, core.transport.self());
  const EventLoop::Locked locked{core.loop};
  core.loop.check_connected();
  ObjectRef object = core.caller.objects.make();
  core.caller.objects.settle(object, std::move(payload));
  return object;
}

PlacementGroup Context::reserve(const GroupOptions& options) const {
  Core& core = this->core();
  detail::ReserveGroup request = detail::group_request(options);
  const EventLoop::Locked locked{core.loop};
  core.loop.check_connected();
  return PlacementGroup{Future<std::vector<NodeId>>{core.caller.reserve(std::move(request))}};
}

bool Context::cancelled() const {
  const detail::FiberCall* task = detail::current_call(core().fibers);
  return task != nullptr && task->cancelled();
}

void Context::sleep(Duration time) const {
  Core& core = this->core();
  const EventLoop::Locked locked{core.loop};
  core.waits.until([] { return false; }, detail::deadline_of(core.loop, time));
}

NodeId Context::node() const { return core().welcome.self.node; }

const std::vector<std::string>& Context::gpus() const { return core().welcome.gpus; }

const Settings& Context::settings() const { return core().welcome.settings.settings; }

bool Context::locality() const { return core().welcome.locality; }

bool Context::is_registered(const detail::CodeKey& key) const { return core().code.contains(key); }

const detail::Routine* detail::find_routine(const Context& context, const CodeKey& key) {
  const std::vector<Routine>& routines = context.core().code.routines;
  // What has been added twice goes by its later name.
  const auto found = std::ranges::find(routines.rbegin(), routines.rend(), &key, &Routine::key);
  return found == routines.rend() ? nullptr : &*found;
}

const detail::Routine* detail::find_routine(const Context& context, std::string_view name) {
  const std::vector<Routine>& routines = context.core().code.routines;
  const auto found = std::ranges::find(routines, name, &Routine::name);
  return found == routines.end() ? nullptr : &*found;
}

void Context::warn(std::string text) const { detail::send_warning(core(), std::move(text)); }

std::vector<NodeInfo> Context::nodes() const {
  Core& core = this->core();
  const EventLoop::Locked locked{core.loop};
  return core.rpc.ask(detail::placement_address, detail::ListNodes{});
}

std::vector<PlacementDecision> Context::placements() const {
  Core& core = this->core();
  const EventLoop::Locked locked{core.loop};
  return core.rpc.ask(detail::placement_address, detail::ListPlacements{});
}

StoreStats Context::store_stats(NodeId node) const {
  if (std::ranges::none_of(nodes(), [&](const NodeInfo& info) { return info.id == node && info.alive; })) {
    throw NotFound{"there is no live node " + to_string(node)};
  }
  Core& core = this->core();
  const EventLoop::Locked locked{core.loop};
  return core.rpc.ask(detail::store_at(node), detail::AskStoreStats{});
}

}  // namespace troupe
