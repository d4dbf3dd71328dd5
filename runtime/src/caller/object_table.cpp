#include "caller/object_table.hpp"

#include <utility>

namespace troupe::detail {
namespace {

Failure freed_too_early() {
  return {ErrorCode::ObjectLost, "a value was freed because the process that passed it on had died"};
}

}  // namespace

ObjectRef ObjectTable::make() {
  return std::make_shared<Object>(ObjectId{env_.self(), ++last_serial_}, home_.shared_from_this());
}

ObjectRef ObjectTable::make_listed() {
  ObjectRef object = make();
  add_to_list(object);
  return object;
}

ObjectRef ObjectTable::make_device_array(std::uint32_t gpu, std::uint64_t bytes) {
  const ObjectId id{env_.self(), DeviceArrayId::serial_for(gpu, bytes, ++last_device_array_)};
  auto object = std::make_shared<Object>(id, home_.shared_from_this());
  object->role = Role::DeviceArray;
  add_to_list(object);
  return object;
}

ObjectRef ObjectTable::find(ObjectId id) const {
  const auto found = listed_.find(id);
  return found == listed_.end() ? nullptr : found->second.lock();
}

void ObjectTable::settle(const ObjectRef& object, Payload value) {
  if (object->settled) {
    if (owns(object->id)) free(value);
    return;
  }
  object->value = std::move(value);
  announce(object);
}

void ObjectTable::fail(const ObjectRef& object, std::shared_ptr<const Failure> failure) {
  if (object->settled) {  // It has been cancelled, so nobody wants to know.
    mark_read(failure);
    return;
  }
  object->failure = std::move(failure);
  announce(object);
}

void ObjectTable::fail(const ObjectRef& object, Failure failure) {
  fail(object, std::make_shared<const Failure>(std::move(failure)));
}

void ObjectTable::announce(const ObjectRef& object) {
  object->settled = true;
  object->fetching = false;
  for (auto& listener : object->listeners) due_.push_back(std::move(listener));
  object->listeners.clear();
  home_.wake_waiters(*object);
}

void ObjectTable::want(const ObjectRef& object) {
  if (object->settled || owns(object->id) || std::exchange(object->fetching, true)) return;
  env_.watcher.watch(object->id.owner);
  const std::optional<Block>& lost = object->value.block;
  env_.transport.send(object->id.owner, Fetch{object->id, lost ? std::optional{lost->id} : std::nullopt});
}

void ObjectTable::when_settled(const ObjectRef& object, std::function<void()> listener) {
  if (object->settled) {
    due_.push_back(std::move(listener));
  } else {
    object->listeners.push_back(std::move(listener));
    want(object);
  }
}

void ObjectTable::when_all(const std::vector<ObjectRef>& objects,
                           std::function<void(const std::shared_ptr<const Failure>&)> listener) {
  struct Join {
    std::size_t missing;
    std::function<void(const std::shared_ptr<const Failure>&)> listener;
  };
  if (objects.empty()) {
    listener(nullptr);
    return;
  }
  const auto join = std::make_shared<Join>(Join{objects.size(), std::move(listener)});
  for (const ObjectRef& object : objects) {
    when_settled(object, [join, weak = std::weak_ptr{object}] {
      // The waiter holds its inputs, so one that has gone means that the waiter has too.
      const ObjectRef settled = weak.lock();
      if (!settled || !join->listener) return;
      --join->missing;
      if (join->missing > 0 && !settled->failure) return;
      std::exchange(join->listener, nullptr)(settled->failure);
    });
  }
}

void ObjectTable::run_listeners() {
  while (!due_.empty()) {
    const std::function<void()> listener = std::move(due_.front());
    due_.pop_front();
    listener();
  }
}

void ObjectTable::report_lost(const ObjectRef& object, BlockId block) {
  if (!object->settled || object->failure || !object->value.block || object->value.block->id != block) return;
  object->settled = false;
  if (!owns(object->id)) {
    want(object);
    return;
  }
  free(object->value);
  if (rebuild_(object)) return;
  fail(object, {ErrorCode::ObjectLost,
                "a value was lost with node " + troupe::to_string(object->value.block->node) +
                    " and cannot be made again: only the results of tasks with retries are rebuilt"});
}

void ObjectTable::add_to_list(const ObjectRef& object) {
  if (!std::exchange(object->listed, true)) listed_[object->id] = object;
}

ObjectId ObjectTable::send(const ObjectRef& object, Address to) {
  add_to_list(object);
  // The head passes an actor's arguments on without holding them: the actor's creator does that.
  if (to.is_process() && object->id.owner.is_process()) {
    Hold& hold = holds_[to][object->id];
    hold.object = object;
    ++hold.count;
    env_.watcher.watch(to);
  }
  return object->id;
}

ObjectRef ObjectTable::receive(ObjectId id, Address from) {
  if (ObjectRef known = find(id)) {
    release(id, from);
    return known;
  }
  auto object = std::make_shared<Object>(id, home_.shared_from_this());
  if (owns(id)) {
    release(id, from);
    fail(object, freed_too_early());
    return object;
  }
  object->listed = true;
  listed_[id] = object;
  if (id.owner != from && id.owner.is_process()) {
    env_.watcher.watch(id.owner);
    env_.transport.send(id.owner, Borrow{id});
    registering_[id] = {object, from};
  }
  return object;
}

void ObjectTable::release(ObjectId id, Address to) {
  if (to.is_process() && id.owner.is_process()) env_.transport.send(to, Release{id});
}

void ObjectTable::free(const Payload& value) {
  if (value.block) env_.transport.send(store_at(value.block->node), FreeBlock{value.block->id});
}

SentValue ObjectTable::send(const Payload& value, Address to) {
  SentValue sent{.bytes = value.bytes, .block = value.block};
  for (const ObjectRef& object : value.references) sent.references.push_back(send(object, to));
  return sent;
}

std::vector<SentArgument> ObjectTable::send(const std::vector<Input>& inputs, Address to) {
  std::vector<SentArgument> arguments;
  arguments.reserve(inputs.size());
  for (const Input& input : inputs) {
    SentArgument& argument = arguments.emplace_back();
    argument.value = send(input.future ? input.future->value : input.literal, to);
    if (argument.value.block) argument.source = send(input.future, to);
  }
  return arguments;
}

Payload ObjectTable::receive(SentValue value, Address from) {
  Payload payload{.bytes = std::move(value.bytes), .block = value.block};
  for (const ObjectId id : value.references) payload.references.push_back(receive(id, from));
  return payload;
}

Payload ObjectTable::receive_result(SentValue value, Address from) {
  if (value.block) env_.transport.send(store_at(value.block->node), AdoptBlock{value.block->id});
  return receive(std::move(value), from);
}

std::vector<Input> ObjectTable::receive(std::vector<SentArgument> arguments, Address from) {
  std::vector<Input> inputs(arguments.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    Payload value = receive(std::move(arguments[i].value), from);
    if (!arguments[i].source) {
      inputs[i].literal = std::move(value);
      continue;
    }
    const ObjectRef& source = inputs[i].future = receive(*arguments[i].source, from);
    if (!owns(source->id) && !source->fetching) settle(source, std::move(value));
  }
  return inputs;
}

void ObjectTable::on_released(const ReleasedObject& released) {
  if (released.listed) {
    // The id may have been received again since, and belong to a new record.
    const auto found = listed_.find(released.id);
    if (found != listed_.end() && found->second.expired()) listed_.erase(found);
  }
  if (owns(released.id)) {
    free(released.value);
  } else {
    release(released.id, released.id.owner);
  }
}

void ObjectTable::on_death(const ProcessGone& gone) {
  if (!gone.with_node) env_.transport.send(store_at(gone.process.node), FreeUnadopted{gone.process});
  holds_.erase(gone.process);
  std::erase_if(registering_, [&](const auto& entry) {
    if (entry.first.owner == gone.process) release(entry.first, entry.second.sender);
    return entry.first.owner == gone.process;
  });
  for (const auto& [id, weak] : listed_) {
    if (id.owner != gone.process) continue;
    if (const ObjectRef object = weak.lock()) {
      fail(object, {ErrorCode::OwnerDied, "the process that owned a future has ended: " + gone.report});
    }
  }
}

void ObjectTable::fail_borrowed(const Failure& failure) {
  for (const auto& [id, weak] : listed_) {
    const ObjectRef object = weak.lock();
    if (object && !owns(id)) fail(object, failure);
  }
  holds_.clear();
  registering_.clear();
}

void ObjectTable::on(Address from, const Borrow& message) {
  if (const ObjectRef object = find(message.object)) send(object, from);
  env_.transport.send(from, Borrowed{message.object});
}

void ObjectTable::on(Address /*from*/, const Borrowed& message) {
  if (const auto entry = registering_.extract(message.object)) release(message.object, entry.mapped().sender);
}

void ObjectTable::on(Address from, const Release& message) {
  const auto holder = holds_.find(from);
  if (holder == holds_.end()) return;
  const auto hold = holder->second.find(message.object);
  if (hold != holder->second.end() && --hold->second.count == 0) holder->second.erase(hold);
  if (holder->second.empty()) holds_.erase(holder);
}

void ObjectTable::on(Address from, const Fetch& message) {
  const ObjectRef object = find(message.object);
  if (!object) {
    env_.transport.send(from, Fetched{.object = message.object, .failure = freed_too_early()});
    return;
  }
  if (message.lost) report_lost(object, *message.lost);
  if (object->role == Role::DeviceArray && !object->settled) home_.on_device_array_wanted(object->id);
  when_settled(object, [this, object, from] {
    Fetched fetched{.object = object->id};
    if (object->failure) {
      fetched.failure = mark_read(object->failure);
    } else {
      fetched.value = send(object->value, from);
    }
    env_.transport.send(from, fetched);
  });
}

void ObjectTable::on(Address from, Fetched message) {
  Payload value = receive(std::move(message.value), from);
  const ObjectRef object = find(message.object);
  if (!object) return;
  if (message.failure) {
    fail(object, std::move(*message.failure));
  } else {
    settle(object, std::move(value));
  }
}

}  // namespace troupe::detail
