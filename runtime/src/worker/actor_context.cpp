// The parts of Context by which an actor reaches itself.

#include <troupe/runtime/context.hpp>

#include <fmt/core.h>

#include "fibers/thread_origin.hpp"
#include "worker/hosted_actor.hpp"

namespace troupe {
namespace {

detail::Execution& call_of_actor(const detail::Core& core, std::string_view function) {
  auto* call = static_cast<detail::Execution*>(detail::current_call(core.fibers));
  if (call == nullptr || call->actor == nullptr)
    throw InvalidArgument{fmt::format("{} is only for an actor's constructor, methods and hooks", function)};
  return *call;
}

}  // namespace

detail::ObjectRef Context::own_actor(const detail::CodeKey& type) const {
  detail::Core& core = this->core();
  const detail::HostedActor& actor = *call_of_actor(core, "`self`").actor;
  if (actor.type->key != &type)
    throw TypeMismatch{
        fmt::format("this actor is a {}, not a {}", actor.type->name, detail::source_name(type))};
  const detail::EventLoop::Locked locked{core.loop};
  detail::ObjectRef handle = core.caller.actors.handle_to(actor.incarnation.actor);
  // OBJECT-2: no sender holds it, so its owner must count this process before it is passed on.
  core.loop.wait([&] { return !core.caller.objects.registering(); }, detail::never);
  return handle;
}

std::optional<Restart> Context::last_restart() const {
  const detail::HostedActor& actor = *call_of_actor(core(), "`last_restart`").actor;
  if (actor.setup && actor.setup->restart_cause)
    return Restart{actor.incarnation.number, *actor.setup->restart_cause};
  if (actor.incarnation.number > 0) return Restart{actor.incarnation.number, "it crashed"};
  return std::nullopt;
}

Timer Context::submit_timer(const detail::CodeKey& method, Duration time, Repeat repeat,
                            detail::Arguments arguments) const {
  detail::Core& core = this->core();
  const detail::Execution& call = call_of_actor(core, "a timer");
  const detail::HostedActor& actor = *call.actor;
  const auto code = actor.traits->methods.find(&method);
  if (code == actor.traits->methods.end()) {
    throw Unregistered{fmt::format("{} is not a registered method of this actor, a {}",
                                   detail::source_name(method), actor.type->name)};
  }
  if (repeat == Repeat::Yes && time <= Duration::zero())
    throw InvalidArgument{"a timer's period must be more than zero"};
  detail::ActorTimers::Entry entry{code->second, detail::encode_inputs(core, arguments)};
  if (repeat == Repeat::Yes) entry.period = time;
  entry.is_of_start_hook = call.is_start_hook;

  const detail::EventLoop::Locked locked{core.loop};
  entry.due = detail::deadline_of(core.loop, std::max(time, Duration::zero()));
  const detail::TimerId id = call.worker().timers->add(actor.incarnation.actor, std::move(entry));
  return Timer{[core = core_, weak = std::weak_ptr{call.worker().timers}, id] {
    const detail::EventLoop::Locked cancelling{core->loop};
    if (const std::shared_ptr<detail::ActorTimers> timers = weak.lock()) timers->cancel(id);
  }};
}

}  // namespace troupe
