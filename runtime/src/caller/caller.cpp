#include "caller/caller.hpp"

namespace troupe::detail {

Caller::Caller(CallerEnvironment env, ObjectHome& home)
    : objects{env, home, [this](const ObjectRef& lost) { return calls.rebuild(lost, tasks); }},
      calls{env, objects},
      tasks{env, calls},
      actors{env, objects, calls},
      env_{env},
      home_{home} {}

ObjectRef Caller::reserve(ReserveGroup request) {
  ObjectRef group = objects.make();
  group->role = Role::Group;
  pending_groups_[group->id] = group;
  request.group = group->id;
  request.job = env_.job;
  request.warn_after = env_.warn_after;
  env_.transport.send(placement_address, request);
  return group;
}

void Caller::on(Address /*from*/, const GroupReserved& message) {
  const auto entry = pending_groups_.extract(message.group);
  const ObjectRef group = entry ? entry.mapped().lock() : nullptr;
  if (!group) return;
  if (message.failure) {
    objects.fail(group, *message.failure);
  } else {
    objects.settle(group, Payload::of(Encodable{&message.nodes}));
  }
}

bool Caller::on_frame(const Frame& frame) {
  return dispatch<CallDone, StreamItem, CallStarted, CallMismatched, CancelObject>(frame, calls) ||
         dispatch<CallDeclined, WorkerIdle, LeaseGranted, LeaseRefused, LeaseWanted, StillWaiting>(frame,
                                                                                                   tasks) ||
         dispatch<Borrow, Borrowed, Release, Fetch, Fetched>(frame, objects) ||
         dispatch<ActorState, ActorOutOfMemory, ActorMoving, ActorLeft, ActorConcurrency, AskSettledCalls>(
             frame, actors) ||
         dispatch<WorkerOutOfMemory>(frame, tasks) || dispatch<GroupReserved>(frame, *this);
}

void Caller::on_death(const ProcessGone& gone) {
  tasks.on_death(gone);
  actors.on_death(gone.process);
  calls.on_death(gone.process);
  objects.on_death(gone);
}

void Caller::on_released(const ReleasedObject& released) {
  objects.on_released(released);
  if (released.role == Role::Actor) actors.on_last_handle(released.id);
  if (released.role == Role::DeviceArray) home_.on_device_array_ended(released.id);
  if (released.role == Role::Group) {
    pending_groups_.erase(released.id);
    env_.transport.send(placement_address, ReleaseGroup{released.id});
  }
}

void Caller::run_deferred() {
  if (failed_) {
    objects.run_listeners();
    return;
  }
  do {
    objects.run_listeners();
    if (home_.has_notes()) {
      const ObjectHome::Notes notes = home_.take_notes();
      for (const BlockId block : notes.pins)
        env_.transport.send(store_at(env_.self().node), UnpinBlock{block});
      for (const ReleasedObject& released : notes.objects) on_released(released);
      for (const std::string& message : notes.unread_failures) home_.on_unread_failure(message);
    }
    tasks.run_deferred();
    actors.run_deferred();
  } while (objects.has_due_listeners() || home_.has_notes());
}

void Caller::fail_all(const Failure& failure) {
  failed_ = true;
  home_.stop_noting();
  calls.fail_all(failure);
  actors.fail_all(failure);
  for (const auto& [id, weak] : pending_groups_) {
    if (const ObjectRef group = weak.lock()) objects.fail(group, failure);
  }
  for (const ObjectRef& promise : promises) objects.fail(promise, failure);
  objects.fail_borrowed(failure);
  objects.run_listeners();
}

}  // namespace troupe::detail
