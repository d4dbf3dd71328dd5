// The parts of Context that start and find actors.

#include <troupe/runtime/context.hpp>

#include <fmt/core.h>

#include "core.hpp"
#include "options.hpp"

namespace troupe {
namespace detail {
namespace {

void check_type(const NamedActor& found, std::string_view name, const Code& wanted) {
  if (found.type != wanted.name) {
    throw TypeMismatch{fmt::format("the actor named '{}' is a {}, not a {}", name, found.type, wanted.name)};
  }
}

/// The head keeps these for as long as the actor lives, so they must not depend on this process.
std::vector<SentArgument> arguments_for_upgrade(const std::vector<Input>& inputs) {
  std::vector<SentArgument> arguments;
  for (const Input& input : inputs) {
    if (input.future || !input.literal.references.empty())
      throw InvalidArgument{"an argument of `upgrade` is over 64 KiB, or holds a future or a handle"};
    arguments.push_back({.value = {.bytes = input.literal.bytes}});
  }
  return arguments;
}

/// Null if no actor has the name.
ObjectRef upgrade_existing(Core& core, const UpgradeActor& request, const Code& constructor) {
  core.rpc.require_actor_services("`upgrade`");
  const NamedActor named = core.rpc.ask(head_address, request);
  if (!named.actor) return nullptr;
  check_type(named, request.spec.name, constructor);
  return core.caller.objects.adopt(named.actor);
}

void await_start(Core& core, const ObjectRef& actor) {
  const ObjectRef started = core.caller.actors.incarnation_of(actor, 0);
  core.waits.until_settled({&started, 1}, 1, never);
  if (started->failure) started->failure->raise();
}

}  // namespace

const ActorOptions& default_actor_options() {
  static const ActorOptions defaults;
  return defaults;
}

}  // namespace detail

detail::ObjectRef Context::submit_actor(const detail::CodeKey& type, const ActorOptions& options,
                                        IfNameTaken if_taken, detail::Arguments arguments) const {
  detail::Core& core = this->core();
  const detail::Code& constructor = core.code.at(type);
  if (arguments.size() != constructor.callable.parameters) {
    throw InvalidArgument{fmt::format(
        "{} was given {} constructor arguments, but is registered with {}: `{}`", constructor.name,
        arguments.size(), constructor.callable.parameters, constructor.callable.signature)};
  }
  if (if_taken == IfNameTaken::Share && options.name.empty())
    throw InvalidArgument{"get_or_spawn needs a `name`"};
  if (if_taken == IfNameTaken::Upgrade && !options.detached)
    throw InvalidArgument{"`upgrade` needs `detached`"};
  detail::DeclareActor declaration{.spec = detail::actor_spec(constructor, options)};
  declaration.spec.job = core.welcome.job;
  const detail::ActorExtras extras =
      detail::actor_extras(constructor, core.code.traits_of(constructor), options);
  const detail::ObjectRef& group = options.group.ready().object();
  if (group) core.check_own(group);
  std::vector<detail::Input> inputs = detail::encode_inputs(core, arguments);

  const detail::EventLoop::Locked locked{core.loop};
  core.loop.check_connected();
  if (options.durable) {
    core.rpc.require_actor_services("`durable`");
    core.rpc.ask(detail::state_address, detail::CheckStateStore{});
  }
  if (if_taken == IfNameTaken::Upgrade) {
    const detail::UpgradeActor request{{},
                                       declaration.spec,
                                       extras,
                                       detail::arguments_for_upgrade(inputs),
                                       options.memory_limit.value_or(0)};
    if (detail::ObjectRef upgraded = detail::upgrade_existing(core, request, constructor)) return upgraded;
  }
  if (!options.name.empty() || constructor.has_details)
    core.transport.send(detail::head_address, detail::DescribeActor{extras, if_taken != IfNameTaken::Fail});
  detail::ObjectRef token;
  if (options.name.empty()) {
    token = core.caller.objects.make_listed();  // The actor itself may ask for it.
    declaration.actor = token->id;
    core.transport.send(detail::head_address, declaration);
  } else {
    const detail::NamedActor named = core.rpc.ask(detail::head_address, declaration);
    if (!named.created && if_taken == IfNameTaken::Fail) {
      throw AlreadyExists{
          fmt::format("there is already an actor named '{}', a {}", options.name, named.type)};
    }
    detail::check_type(named, options.name, constructor);
    token = core.caller.objects.adopt(named.actor);
    if (!named.created) return token;
  }
  if (options.memory_limit) core.caller.actors.limit_memory(token->id, *options.memory_limit);
  core.caller.actors.launch(token, std::move(inputs), group, options.restarts > 0 || options.durable);
  core.admission.count_call();
  if (if_taken == IfNameTaken::Upgrade) detail::await_start(core, token);
  return token;
}

detail::ObjectRef Context::look_up(const detail::CodeKey& type, std::string_view name,
                                   std::string_view name_space) const {
  detail::Core& core = this->core();
  const detail::Code& constructor = core.code.at(type);
  const detail::EventLoop::Locked locked{core.loop};
  const detail::NamedActor named =
      core.rpc.ask(detail::head_address,
                   detail::FindActor{.name = std::string{name}, .name_space = std::string{name_space}});
  if (!named.actor) return nullptr;
  detail::check_type(named, name, constructor);
  return core.caller.objects.adopt(named.actor);
}

}  // namespace troupe
