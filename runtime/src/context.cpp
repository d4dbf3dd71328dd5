#include <troupe/runtime/context.hpp>

#include <fmt/core.h>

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

/// Stores the large arguments. Called without the lock.
std::vector<Input> encode_inputs(Core& core, Arguments arguments) {
  std::vector<Input> inputs(arguments.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (arguments[i].future != nullptr) {
      core.check_own(inputs[i].future = *arguments[i].future);
      continue;
    }
    Payload value = core.store.encode(arguments[i].value, core.transport.self());
    if (value.block) {
      const EventLoop::Locked locked{core.loop};
      core.caller.objects.settle(inputs[i].future = core.caller.objects.make(), std::move(value));
    } else {
      inputs[i].literal = std::move(value);
    }
  }
  return inputs;
}

/// The task that is making a call, if one is.
ObjectId parent_of_call(const Core& core) {
  Occupant* task = current_call(core.fibers);
  if (task == nullptr) return {};
  task->on_child();
  return task->id();
}

void check_type(const NamedActor& found, std::string_view name, const Code& wanted) {
  if (found.type != wanted.name) {
    throw TypeMismatch{fmt::format("the actor named '{}' is a {}, not a {}", name, found.type, wanted.name)};
  }
}

}  // namespace

ObjectRef submit_method(const ObjectRef& actor, const CodeKey& method, const MethodOptions& options,
                        Arguments arguments) {
  Core& core = Core::of(actor);
  CallSpec spec = method_spec(core.code.at(method), options);
  spec.inputs = encode_inputs(core, arguments);
  spec.venue = actor;
  const EventLoop::Locked locked{core.loop};
  core.admission.admit();
  ObjectRef result = core.caller.objects.make();
  core.caller.actors.submit(std::move(spec), result, parent_of_call(core));
  core.admission.count_call();
  return result;
}

void kill_actor(const ObjectRef& actor) {
  Core& core = Core::of(actor);
  const EventLoop::Locked locked{core.loop};
  core.questions.ask(head_address, KillActor{.actor = actor->id});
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

}  // namespace detail

Core& Context::core() const {
  if (!core_) throw Disconnected{"this Runtime has been moved from"};
  return core_->latest();
}

ObjectRef Context::submit_task(const detail::CodeKey& function, const CallOptions* options,
                               detail::Arguments arguments) const {
  Core& core = this->core();
  detail::CallSpec spec = detail::task_spec(core.code.at(function), options, core.welcome.locality);
  if (spec.venue) core.check_own(spec.venue);
  spec.inputs = detail::encode_inputs(core, arguments);
  const EventLoop::Locked locked{core.loop};
  core.admission.admit();
  ObjectRef result = core.caller.objects.make();
  core.caller.calls.add(std::move(spec), result, core.caller.tasks, detail::parent_of_call(core));
  core.admission.count_call();
  return result;
}

ObjectRef Context::submit_actor(const detail::CodeKey& type, const ActorOptions& options,
                                IfNameTaken if_taken, detail::Arguments arguments) const {
  Core& core = this->core();
  const detail::Code& constructor = core.code.at(type);
  if (arguments.size() != constructor.callable.parameters) {
    throw InvalidArgument{fmt::format(
        "{} was given {} constructor arguments, but is registered with {}: `{}`", constructor.name,
        arguments.size(), constructor.callable.parameters, constructor.callable.signature)};
  }
  if (if_taken == IfNameTaken::Share && options.name.empty())
    throw InvalidArgument{"get_or_spawn needs a `name`"};
  detail::DeclareActor declaration{.spec = detail::actor_spec(constructor, options)};
  declaration.spec.job = core.welcome.job;
  const ObjectRef& group = options.group.ready().object();
  if (group) core.check_own(group);
  std::vector<detail::Input> inputs = detail::encode_inputs(core, arguments);

  const EventLoop::Locked locked{core.loop};
  core.loop.check_connected();
  ObjectRef token;
  if (options.name.empty()) {
    token = core.caller.objects.make();
    declaration.actor = token->id;
    core.transport.send(detail::head_address, declaration);
  } else {
    const detail::NamedActor named = core.questions.ask(detail::head_address, declaration);
    if (!named.created && if_taken == IfNameTaken::Fail) {
      throw AlreadyExists{
          fmt::format("there is already an actor named '{}', a {}", options.name, named.type)};
    }
    detail::check_type(named, options.name, constructor);
    token = core.caller.objects.adopt(named.actor);
    if (!named.created) return token;
  }
  if (options.memory_limit) core.caller.actors.limit_memory(token->id, *options.memory_limit);
  core.caller.actors.launch(token, std::move(inputs), group, options.restarts > 0);
  core.admission.count_call();
  return token;
}

ObjectRef Context::look_up(const detail::CodeKey& type, std::string_view name,
                           std::string_view name_space) const {
  Core& core = this->core();
  const detail::Code& constructor = core.code.at(type);
  const EventLoop::Locked locked{core.loop};
  const detail::NamedActor named =
      core.questions.ask(detail::head_address,
                         detail::FindActor{.name = std::string{name}, .name_space = std::string{name_space}});
  if (!named.actor) return nullptr;
  detail::check_type(named, name, constructor);
  return core.caller.objects.adopt(named.actor);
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
  const detail::Occupant* task = detail::current_call(core().fibers);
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

void Context::warn(std::string text) const {
  Core& core = this->core();
  const EventLoop::Locked locked{core.loop};
  core.reports.send(detail::Log::warning(std::move(text)));
}

std::vector<NodeInfo> Context::nodes() const {
  Core& core = this->core();
  const EventLoop::Locked locked{core.loop};
  return core.questions.ask(detail::placement_address, detail::ListNodes{});
}

std::vector<PlacementDecision> Context::placements() const {
  Core& core = this->core();
  const EventLoop::Locked locked{core.loop};
  return core.questions.ask(detail::placement_address, detail::ListPlacements{});
}

StoreStats Context::store_stats(NodeId node) const {
  if (std::ranges::none_of(nodes(), [&](const NodeInfo& info) { return info.id == node && info.alive; })) {
    throw NotFound{"there is no live node " + to_string(node)};
  }
  Core& core = this->core();
  const EventLoop::Locked locked{core.loop};
  return core.questions.ask(detail::store_at(node), detail::AskStoreStats{});
}

}  // namespace troupe
