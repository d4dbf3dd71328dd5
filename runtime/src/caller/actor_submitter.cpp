#include "caller/actor_submitter.hpp"

#include <troupe/runtime/actor.hpp>

#include <algorithm>
#include <utility>

namespace troupe::detail {
namespace {

/// Calls that one process may have at one actor, beyond those that can run there at once. The rest wait here.
constexpr int actor_window = 4096;
constexpr std::size_t departures_remembered = 10'000;

}  // namespace

ActorSubmitter::Channel& ActorSubmitter::channel_of(const ObjectRef& token) {
  const auto [entry, is_new] = channels_.try_emplace(token->id);
  Channel& channel = entry->second;
  if (is_new) {
    channel.incarnation.actor = token->id;
    env_.transport.send(head_address, FollowActor{token->id});
  }
  if (token->role != Role::Actor) {
    token->role = Role::Actor;
    channel.token = token;
  }
  return channel;
}

void ActorSubmitter::touch(Channel& channel) {
  if (!std::exchange(channel.dirty, true)) dirty_.push_back(channel.incarnation.actor);
}

void ActorSubmitter::launch(const ObjectRef& token, std::vector<Input> inputs, ObjectRef group,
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
      message.failure = mark_read(failure).without_exception();
    } else {
      message.arguments = objects_.send(found->second.inputs, head_address);
    }
    env_.transport.send(head_address, message);
  });
}

void ActorSubmitter::limit_memory(ObjectId actor, std::uint64_t bytes) {
  env_.transport.send(head_address, LimitActorMemory{actor, bytes});
}

void ActorSubmitter::submit(CallSpec spec, const ObjectRef& result, ObjectId parent) {
  Channel& channel = channel_of(spec.target);
  channel.queue.push_back(CallId{result->id.serial});
  touch(channel);
  calls_.add(std::move(spec), result, *this, parent);
}

ObjectRef ActorSubmitter::death_of(const ObjectRef& token) {
  Channel& channel = channel_of(token);
  touch(channel);
  return channel.death_watchers.emplace_back(objects_.make());
}

ObjectRef ActorSubmitter::incarnation_of(const ObjectRef& token, std::uint64_t first) {
  Channel& channel = channel_of(token);
  touch(channel);
  channel.restart_watchers.push_back({first, objects_.make()});
  return channel.restart_watchers.back().object;
}

ObjectRef ActorSubmitter::handle_to(ObjectId actor) {
  const auto found = channels_.find(actor);
  const ObjectRef token = found != channels_.end() ? found->second.token.lock() : nullptr;
  return token ? token : objects_.adopt(actor);
}

WaitTarget ActorSubmitter::obstacle_to(const Call& call) {
  const Channel& channel = channel_of(call.spec.target);
  const Call* first =
      channel.sent < channel.queue.size() ? calls_.find(channel.queue[channel.sent]) : nullptr;
  if (first != nullptr && !first->ready) return WaitTarget::future(first->result->id);
  return {WaitTarget::Kind::Turn, channel.incarnation.actor, channel.worker};
}

void ActorSubmitter::count_unsent(std::vector<ActorLoad>& loads) const {
  for (const auto& [actor, channel] : channels_) {
    std::uint64_t unsent = 0;
    for (std::size_t i = channel.sent; i < channel.queue.size(); ++i)
      unsent += calls_.find(channel.queue[i]) != nullptr ? 1 : 0;  // A cancelled one is gone.
    if (unsent > 0) loads.push_back({actor, unsent});
  }
}

bool ActorSubmitter::keeps_arguments() const {
  const auto is_owned_here = [](const Input& input) {
    return input.future || !input.literal.references.empty();
  };
  return std::ranges::any_of(channels_, [&](const auto& entry) {
    return entry.second.group || std::ranges::any_of(entry.second.inputs, is_owned_here);
  });
}

void ActorSubmitter::on_ready(Call& call) { touch(channel_of(call.spec.target)); }

void ActorSubmitter::on_ended(const Call& call) {
  Channel& channel = channel_of(call.spec.target);
  if (call.worker) --channel.unfinished;
  if (!channel.queue.empty()) touch(channel);
}

void ActorSubmitter::on_last_handle(ObjectId actor) {
  if (objects_.owns(actor)) env_.transport.send(head_address, ReleaseActor{actor});
  if (const auto found = channels_.find(actor); found != channels_.end()) touch(found->second);
}

void ActorSubmitter::run_deferred() {
  while (!dirty_.empty()) {
    const auto found = channels_.find(dirty_.back());
    dirty_.pop_back();
    if (found == channels_.end()) continue;
    Channel& channel = found->second;
    serve(channel);
    channel.dirty = false;
    const bool is_watched = !channel.death_watchers.empty() || !channel.restart_watchers.empty();
    if (channel.token.expired() && !is_watched && channel.inputs.empty() && !channel.group) {
      held_states_.erase(found->first);
      env_.transport.send(head_address, FollowActor{found->first, false});
      channels_.erase(found);
    }
  }
}

void ActorSubmitter::serve(Channel& channel) {
  for (; channel.sent < channel.queue.size(); ++channel.sent) {
    Call* call = calls_.find(channel.queue[channel.sent]);
    if (call == nullptr) continue;
    if (channel.death) {
      calls_.fail(*call,
                  {channel.death->code, call->spec.code->name + " cannot run: " + channel.death->message});
      continue;
    }
    if (!channel.worker || !call->ready || channel.unfinished - channel.concurrency >= actor_window) break;
    ++channel.unfinished;
    calls_.send(*call, channel.worker, channel.incarnation);
  }
  if (2 * channel.sent >= channel.queue.size()) {
    const auto sent = static_cast<std::ptrdiff_t>(std::exchange(channel.sent, 0));
    channel.queue.erase(channel.queue.begin(), channel.queue.begin() + sent);
  }
  if (channel.death || !channel.restart_watchers.empty()) tell_watchers(channel);
}

void ActorSubmitter::tell_watchers(Channel& channel) {
  const Restart restart{channel.incarnation.number, channel.restart_cause};
  for (RestartWatcher& watcher : std::exchange(channel.restart_watchers, {})) {
    if (channel.death) {
      objects_.fail(watcher.object, {ErrorCode::ActorDied, channel.death->message});
    } else if (channel.worker && restart.count >= watcher.first) {
      objects_.settle(watcher.object, Payload::of(Encodable{&restart}));
    } else if (!watcher.object->settled) {
      channel.restart_watchers.push_back(std::move(watcher));
    }
  }
  if (!channel.death) return;
  for (const ObjectRef& watcher : std::exchange(channel.death_watchers, {})) {
    objects_.settle(watcher, Payload::of(Encodable{&channel.death->message}));
  }
}

void ActorSubmitter::take_back_calls(Channel& channel, const ActorState* crash) {
  if (channel.unfinished == 0) return;
  const ErrorCode code = channel.out_of_memory ? ErrorCode::OutOfMemory : ErrorCode::ActorDied;
  std::vector<CallId> again;
  for (Call* call : calls_.held_by(channel.worker)) {
    if (call->spec.demand || call->spec.target->id != channel.incarnation.actor) continue;
    if (call->result->settled) {  // It has been cancelled.
      calls_.forget(*call);
    } else if (crash != nullptr && (crash->dead || ++call->crashes > call->spec.retries)) {
      calls_.fail(
          *call, {code, call->spec.code->name + " was cut off: " + crash->cause.value_or(Failure{}).message});
    } else {
      call->worker = {};
      again.push_back(call->id());
    }
  }
  channel.unfinished = 0;
  channel.queue.insert(channel.queue.begin() + static_cast<std::ptrdiff_t>(channel.sent), again.begin(),
                       again.end());
}

void ActorSubmitter::on(Address /*from*/, const ActorState& message) {
  const auto found = channels_.find(message.incarnation.actor);
  if (found == channels_.end()) return;
  if (const auto held = held_states_.find(found->first); held != held_states_.end()) {
    held->second.push_back(message);
    return;
  }
  Channel& channel = found->second;
  const bool moved =
      message.worker != channel.worker || message.incarnation.number != channel.incarnation.number;
  if (moved) take_back_calls(channel, &message);
  if (message.cause) channel.restart_cause = message.cause->message;
  channel.out_of_memory = false;
  channel.incarnation = message.incarnation;
  channel.worker = message.worker;
  env_.watcher.watch(message.worker);  // It may die with a result stored that it never told of.
  if (message.dead) {
    channel.death = message.cause;
    channel.group = nullptr;
  }
  if (message.dead || (message.worker && !channel.restartable)) channel.inputs.clear();
  touch(channel);
}

void ActorSubmitter::on(Address /*from*/, const ActorOutOfMemory& message) {
  if (const auto found = channels_.find(message.actor); found != channels_.end())
    found->second.out_of_memory = true;
}

ActorSubmitter::Channel* ActorSubmitter::channel_to(Incarnation incarnation) {
  const auto found = channels_.find(incarnation.actor);
  if (found == channels_.end()) return nullptr;
  Channel& channel = found->second;
  return channel.worker && channel.incarnation.number == incarnation.number ? &channel : nullptr;
}

/// The head's message can overtake the worker's last answers. Only the worker's own ActorLeft proves that no
/// more answers will come.
void ActorSubmitter::on(Address /*from*/, const ActorMoving& message) {
  Channel* channel = channel_to(message.incarnation);
  if (channel == nullptr || held_states_.contains(message.incarnation.actor)) return;
  if (message.has_seen_calls && channel->unfinished > 0 &&
      std::ranges::count(departures_, message.incarnation) == 0) {
    held_states_.try_emplace(message.incarnation.actor);
    env_.watcher.watch(channel->worker);  // A death is reported even if it is past.
  } else {
    on_clean_stop(*channel);
  }
}

void ActorSubmitter::on(Address /*from*/, const ActorLeft& message) {
  if (Channel* channel = channel_to(message.incarnation)) on_clean_stop(*channel);
  departures_.push_back(message.incarnation);
  if (departures_.size() > departures_remembered) departures_.pop_front();
}

/// ACTOR-4
void ActorSubmitter::on_clean_stop(Channel& channel) {
  take_back_calls(channel, nullptr);
  channel.worker = {};
  apply_held_states(channel.incarnation.actor);
}

void ActorSubmitter::apply_held_states(ObjectId actor) {
  if (const auto held = held_states_.extract(actor)) {
    for (const ActorState& state : held.mapped()) on(head_address, state);
  }
}

/// A worker that ends before its ActorLeft has come may have lost answers, so that counts as a crash.
void ActorSubmitter::on_death(Address process) {
  for (auto next = held_states_.begin(); next != held_states_.end();) {
    const ObjectId actor = (next++)->first;
    if (channels_.at(actor).worker == process) apply_held_states(actor);
  }
}

void ActorSubmitter::on(Address /*from*/, const ActorConcurrency& message) {
  if (Channel* channel = channel_to(message.incarnation)) {
    channel->concurrency = message.concurrency;
    touch(*channel);
  }
}

void ActorSubmitter::on(Address from, const AskSettledCalls& message) {
  SettledCalls settled{.actor = message.actor};
  std::ranges::copy_if(message.calls, std::back_inserter(settled.calls),
                       [&](CallId call) { return calls_.find(call) == nullptr; });
  env_.transport.send(from, settled);
}

void ActorSubmitter::fail_all(const Failure& failure) {
  for (const auto& [actor, channel] : channels_) {
    for (const ObjectRef& watcher : channel.death_watchers) objects_.fail(watcher, failure);
    for (const RestartWatcher& watcher : channel.restart_watchers) objects_.fail(watcher.object, failure);
  }
  held_states_.clear();
  channels_.clear();
}

}  // namespace troupe::detail
