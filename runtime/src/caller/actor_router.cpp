#include "caller/actor_router.hpp"

#include <algorithm>
#include <utility>

namespace troupe::detail {
namespace {

/// Calls that one process may have at one actor. The rest wait here.
constexpr int actor_window = 4096;

}  // namespace

ActorRouter::Channel& ActorRouter::channel_of(const ObjectRef& token) {
  const auto [entry, is_new] = channels_.try_emplace(token->id);
  Channel& channel = entry->second;
  if (is_new) {
    channel.incarnation.actor = token->id;
    around_.transport.send(head_address, FollowActor{token->id});
  }
  if (token->role != Role::Actor) {
    token->role = Role::Actor;
    channel.token = token;
  }
  return channel;
}

void ActorRouter::touch(Channel& channel) {
  if (!std::exchange(channel.dirty, true)) dirty_.push_back(channel.incarnation.actor);
}

void ActorRouter::launch(const ObjectRef& token, std::vector<Input> inputs, ObjectRef group,
                         bool restartable) {
  Channel& channel = channel_of(token);
  std::vector<ObjectRef> awaited;
  for (const Input& input : inputs) {
    if (input.future) awaited.push_back(input.future);
  }
  if (group) awaited.push_back(group);
  channel.inputs = std::move(inputs);
  channel.group = std::move(group);
  channel.restartable = restartable;
  objects_.when_all(awaited, [this, actor = token->id](const std::shared_ptr<const Failure>& failure) {
    const auto found = channels_.find(actor);
    if (found == channels_.end()) return;
    LaunchActor message{.actor = actor};
    if (failure) {
      message.failure = *failure;
    } else {
      message.arguments = objects_.send(found->second.inputs, head_address);
    }
    around_.transport.send(head_address, message);
  });
}

void ActorRouter::limit_memory(ObjectId actor, std::uint64_t bytes) {
  around_.transport.send(head_address, LimitActorMemory{actor, bytes});
}

void ActorRouter::submit(CallSpec spec, const ObjectRef& result, ObjectId parent) {
  Channel& channel = channel_of(spec.venue);
  channel.queue.push_back(CallId{result->id.serial});
  touch(channel);
  calls_.add(std::move(spec), result, *this, parent);
}

ObjectRef ActorRouter::death_of(const ObjectRef& token) {
  Channel& channel = channel_of(token);
  touch(channel);
  return channel.mourners.emplace_back(objects_.make());
}

bool ActorRouter::keeps_arguments() const {
  const auto is_owned_here = [](const Input& input) {
    return input.future || !input.literal.references.empty();
  };
  return std::ranges::any_of(channels_, [&](const auto& entry) {
    return entry.second.group || std::ranges::any_of(entry.second.inputs, is_owned_here);
  });
}

void ActorRouter::on_ready(Call& call) { touch(channel_of(call.spec.venue)); }

void ActorRouter::on_ended(const Call& call) {
  Channel& channel = channel_of(call.spec.venue);
  if (call.worker) --channel.unfinished;
  if (!channel.queue.empty()) touch(channel);
}

void ActorRouter::on_last_handle(ObjectId actor) {
  if (objects_.owns(actor)) around_.transport.send(head_address, ReleaseActor{actor});
  if (const auto found = channels_.find(actor); found != channels_.end()) touch(found->second);
}

void ActorRouter::tidy() {
  while (!dirty_.empty()) {
    const auto found = channels_.find(dirty_.back());
    dirty_.pop_back();
    if (found == channels_.end()) continue;
    Channel& channel = found->second;
    serve(channel);
    channel.dirty = false;
    if (channel.token.expired() && channel.mourners.empty() && channel.inputs.empty() && !channel.group) {
      around_.transport.send(head_address, FollowActor{found->first, false});
      channels_.erase(found);
    }
  }
}

void ActorRouter::serve(Channel& channel) {
  for (; channel.sent < channel.queue.size(); ++channel.sent) {
    Call* call = calls_.find(channel.queue[channel.sent]);
    if (call == nullptr) continue;
    if (channel.death) {
      calls_.fail(*call,
                  {channel.death->code, call->spec.code->name + " cannot run: " + channel.death->message});
      continue;
    }
    if (!channel.worker || !call->ready || channel.unfinished >= actor_window) break;
    ++channel.unfinished;
    calls_.send(*call, channel.worker, channel.incarnation);
  }
  if (2 * channel.sent >= channel.queue.size()) {
    const auto sent = static_cast<std::ptrdiff_t>(std::exchange(channel.sent, 0));
    channel.queue.erase(channel.queue.begin(), channel.queue.begin() + sent);
  }
  if (!channel.death) return;
  for (const ObjectRef& mourner : std::exchange(channel.mourners, {})) {
    objects_.settle(mourner, Payload::of(Encodable{&channel.death->message}));
  }
}

void ActorRouter::take_back_calls(Channel& channel, const ActorState& state) {
  const ErrorCode code = channel.out_of_memory ? ErrorCode::OutOfMemory : ErrorCode::ActorDied;
  std::vector<CallId> again;
  for (Call* call : calls_.held_by(channel.worker)) {
    if (call->spec.demand || call->spec.venue->id != channel.incarnation.actor) continue;
    if (state.dead || call->result->settled || ++call->crashes > call->spec.retries) {
      calls_.fail(*call,
                  {code, call->spec.code->name + " was cut off: " + state.cause.value_or(Failure{}).message});
    } else {
      call->worker = {};
      again.push_back(call->id());
    }
  }
  channel.unfinished = 0;
  channel.queue.insert(channel.queue.begin() + static_cast<std::ptrdiff_t>(channel.sent), again.begin(),
                       again.end());
}

void ActorRouter::on(Address /*from*/, const ActorState& message) {
  const auto found = channels_.find(message.incarnation.actor);
  if (found == channels_.end()) return;
  Channel& channel = found->second;
  const bool moved =
      message.worker != channel.worker || message.incarnation.number != channel.incarnation.number;
  if (moved && channel.unfinished > 0) take_back_calls(channel, message);
  channel.out_of_memory = false;
  channel.incarnation = message.incarnation;
  channel.worker = message.worker;
  around_.watcher.watch(message.worker);  // It may die with a result stored that it never told of.
  if (message.dead) {
    channel.death = message.cause;
    channel.group = nullptr;
  }
  if (message.dead || (message.worker && !channel.restartable)) channel.inputs.clear();
  touch(channel);
}

void ActorRouter::on(Address /*from*/, const ActorOutOfMemory& message) {
  if (const auto found = channels_.find(message.actor); found != channels_.end())
    found->second.out_of_memory = true;
}

void ActorRouter::fail_all(const Failure& failure) {
  for (const auto& [actor, channel] : channels_) {
    for (const ObjectRef& mourner : channel.mourners) objects_.fail(mourner, failure);
  }
  channels_.clear();
}

}  // namespace troupe::detail
