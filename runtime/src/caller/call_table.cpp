#include "caller/call_table.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "monitoring/call_recorder.hpp"

namespace troupe::detail {
namespace {

constexpr std::size_t calls_timed_exactly = 32;

}  // namespace

void CallTable::add(CallSpec spec, const ObjectRef& result, Submitter& submitter, ObjectId parent) {
  std::vector<ObjectRef> awaited;
  const auto await = [&](const ObjectRef& object) {
    if (object && (!object->settled || object->failure)) awaited.push_back(object);
  };
  for (const Input& input : spec.inputs) await(input.future);
  if (spec.demand) await(spec.target);
  if (spec.code->callable.streams && !spec.pick) result->stream = std::make_unique<StreamBuffer>();

  const CallId id{result->id.serial};
  Call& call = calls_[id];
  call.spec = std::move(spec);
  call.result = result;
  call.submitter = &submitter;
  call.parent = parent;
  call.made = calls_.size() > calls_timed_exactly ? env_.clock.roughly_now() : env_.clock.now();
  if (awaited.empty()) {
    call.ready = true;
    submitter.on_ready(call);
  } else {
    objects_.when_all(awaited, [this, id](const auto& failure) { on_inputs(id, failure); });
  }
}

bool CallTable::awaits_inputs_again(Call& call) {
  std::vector<ObjectRef> awaited;
  for (const Input& input : call.spec.inputs) {
    if (input.future && (!input.future->settled || input.future->failure)) awaited.push_back(input.future);
  }
  if (awaited.empty()) return false;
  call.ready = false;
  objects_.when_all(awaited, [this, id = call.id()](const auto& failure) { on_inputs(id, failure); });
  return true;
}

void CallTable::on_inputs(CallId id, const std::shared_ptr<const Failure>& failure) {
  Call* call = find(id);
  if (call == nullptr) return;
  if (failure) {
    objects_.fail(call->result, failure);
    forget(*call);
  } else {
    call->ready = true;
    call->submitter->on_ready(*call);
  }
}

bool CallTable::rebuild(const ObjectRef& object, Submitter& submitter) {
  if (!object->recipe) return false;
  std::unordered_map<const Recipe*, ObjectRef> remade;  // Shared ancestors run once.
  std::vector<ObjectRef> to_run{object};
  while (!to_run.empty()) {
    const ObjectRef next = std::move(to_run.back());
    to_run.pop_back();
    CallSpec spec = next->recipe->spec;
    for (const Recipe::Ancestor& ancestor : next->recipe->ancestors) {
      ObjectRef& input = spec.inputs[ancestor.input].future;
      input = ancestor.object.lock();
      if (input) continue;
      ObjectRef& again = remade[ancestor.recipe.get()];
      if (!again) {
        again = to_run.emplace_back(objects_.make());
        again->recipe = ancestor.recipe;
      }
      input = again;
    }
    add(std::move(spec), next, submitter);
  }
  return true;
}

Call* CallTable::find(CallId id) {
  const auto found = calls_.find(id);
  return found == calls_.end() ? nullptr : &found->second;
}

Call* CallTable::find_at(CallId id, Address worker) {
  Call* call = find(id);
  return call != nullptr && call->worker == worker ? call : nullptr;
}

std::vector<Call*> CallTable::held_by(Address worker) {
  std::vector<Call*> held;
  for (auto& [id, call] : calls_) {
    if (call.worker == worker) held.push_back(&call);
  }
  std::ranges::sort(held, {}, &Call::id);
  return held;
}

std::vector<const Call*> CallTable::oldest(std::size_t most) const {
  std::vector<std::pair<CallId, const Call*>> all;
  all.reserve(calls_.size());
  for (const auto& [id, call] : calls_) all.emplace_back(id, &call);
  const auto end = all.begin() + static_cast<std::ptrdiff_t>(std::min(most, all.size()));
  std::nth_element(all.begin(), end, all.end());
  std::vector<const Call*> found;
  std::transform(all.begin(), end, std::back_inserter(found), [](const auto& entry) { return entry.second; });
  return found;
}

void CallTable::send(Call& call, Address worker, std::optional<Incarnation> actor) {
  const CallSpec& spec = call.spec;
  RunCall message{.call = call.id(),
                  .code = spec.code->id,
                  .arguments = objects_.send(spec.inputs, worker),
                  .lease = call.lease,
                  .actor = actor,
                  .time_limit = spec.time_limit,
                  .at_most_once = !actor && spec.retries == 0};
  if (spec.pick) {
    message.stream = {.first = *spec.pick, .limit = *spec.pick + 1, .pick = true};
  } else if (StreamBuffer* stream = call.result->stream.get()) {
    stream->limit = stream->received - stream->items.size() + spec.stream_window;
    message.stream = {.first = stream->received, .limit = stream->limit};
  }
  // Also with no limit, since the worker may have declined a task that had one.
  if (spec.demand && spec.demand->max_calls == 1)
    env_.transport.send(node_at(worker.node), LimitWorkerMemory{worker, spec.memory_limit});
  if (spec.code->has_details) describe_once(spec, worker);
  call.worker = worker;
  call.started = false;
  env_.transport.send(worker, message);
}

void CallTable::describe_once(const CallSpec& spec, Address worker) {
  const Code& code = *spec.code;
  if (worker == env_.self() || !described_[worker].insert(&code).second) return;
  // All of a program's tasks run on one build, so one warning is enough for them.
  const bool may_warn = !spec.demand || described_tasks_.insert(&code).second;
  env_.transport.send(worker,
                      DescribeCode{code.id, code.schema, code.callable.signature, build_of(code.callable),
                                   program_path(), may_warn ? env_.job.driver : Address{}});
}

void CallTable::note_failure(const Call& call, const Failure& failure) const {
  if (env_.recorder != nullptr)
    env_.recorder->note({*call.spec.code, call.result->id, call.actor(), &failure, env_.clock.now()});
}

void CallTable::forget(Call& call) {
  if (env_.recorder != nullptr) {
    const Failure* failure = call.result->failure.get();
    env_.recorder->count_result(*call.spec.code, state_after(failure), env_.clock.recent() - call.made);
    if (failure != nullptr && !call.answered) note_failure(call, *failure);
  }
  call.submitter->on_ended(call);
  calls_.erase(call.id());
}

void CallTable::fail(Call& call, Failure failure) {
  const std::shared_ptr<const Failure> shared = call.result->home->expect_reader(std::move(failure));
  if (!call.result->expects_reader) mark_read(shared);
  objects_.fail(call.result, shared);
  forget(call);
}

void CallTable::fail_all(const Failure& failure) {
  const auto shared = std::make_shared<const Failure>(failure);
  for (const auto& [id, call] : calls_) objects_.fail(call.result, shared);
  calls_.clear();
}

void CallTable::cancel(const ObjectRef& object, bool force) {
  if (!objects_.owns(object->id)) {
    if (!object->settled) env_.transport.send(object->id.owner, CancelObject{object->id, force});
    return;
  }
  Call* call = find(CallId{object->id.serial});
  const std::string name = call != nullptr ? call->spec.code->name : "a future";
  objects_.fail(object, {ErrorCode::Cancelled, name + " was cancelled"});
  if (call == nullptr) return;
  if (call->worker) {
    env_.transport.send(call->worker, CancelCall{call->id(), force && call->spec.demand});
  } else {
    forget(*call);
  }
}

void CallTable::cancel_children(ObjectId parent, bool force) {
  std::vector<ObjectRef> children;
  for (const auto& [id, call] : calls_) {
    if (call.parent == parent) children.push_back(call.result);
  }
  for (const ObjectRef& child : children) cancel(child, force);
}

ObjectRef CallTable::take_item(Object& stream) {
  StreamBuffer& buffer = *stream.stream;
  ObjectRef item = std::move(buffer.items.front());
  buffer.items.pop_front();
  const Call* call = find(CallId{stream.id.serial});
  if (call == nullptr || !call->worker) return item;
  const std::uint64_t limit = buffer.received - buffer.items.size() + call->spec.stream_window;
  if (2 * (limit - buffer.limit) >= call->spec.stream_window) {
    buffer.limit = limit;
    env_.transport.send(call->worker, StreamCredit{call->id(), limit});
  }
  return item;
}

void CallTable::on(Address from, const CallStarted& message) {
  if (Call* call = find_at(message.call, from)) call->started = true;
}

void CallTable::on(Address from, CallDone message) {
  Payload value = objects_.receive_result(std::move(message.value), from);
  Call* call = find_at(message.call, from);
  if (call == nullptr) {
    objects_.settle(objects_.make(), std::move(value));  // Which frees it.
    return;
  }
  call->answered = true;
  if (message.failure) {
    fail(*call, std::move(*message.failure));
  } else {
    if (value.block && !call->result->recipe) call->result->recipe = recipe_for(call->spec);
    objects_.settle(call->result, std::move(value));
    forget(*call);
  }
}

void CallTable::on(Address from, const CallMismatched& message) {
  Call* call = find_at(message.call, from);
  if (call == nullptr) return;
  const Code& code = *call->spec.code;
  if (!message.signature) {
    fail(*call,
         {ErrorCode::Unregistered,
          fmt::format("{} is not registered in the worker's program, {}: add it to the Registry before "
                      "serve_if_worker",
                      code.name, message.program)});
    return;
  }
  fail(*call, {ErrorCode::TypeMismatch,
               fmt::format(
                   "{} differs between two builds: the caller, {}, has `{}`, and the worker, {}, has `{}`",
                   code.name, program_path(), code.callable.signature, message.program, *message.signature)});
}

void CallTable::on(Address from, StreamItem message) {
  const ObjectRef item = objects_.make();
  objects_.settle(item, objects_.receive_result(std::move(message.value), from));
  const Call* call = find_at(message.call, from);
  if (call == nullptr || call->result->settled || !call->result->stream) return;
  StreamBuffer& buffer = *call->result->stream;
  if (item->value.block) {
    CallSpec one_item = call->spec;
    one_item.pick = buffer.received;
    item->recipe = recipe_for(one_item);
  }
  ++buffer.received;
  buffer.items.push_back(item);
  item->home->wake_waiters(*call->result);
}

void CallTable::on(Address /*from*/, const CancelObject& message) {
  if (const ObjectRef object = objects_.find(message.object)) cancel(object, message.force);
}

}  // namespace troupe::detail
