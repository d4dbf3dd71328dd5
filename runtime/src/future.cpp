#include <troupe/runtime/future.hpp>
#include <troupe/runtime/spill.hpp>
#include <troupe/runtime/stream.hpp>

#include <fmt/core.h>

#include <algorithm>

#include "core.hpp"
#include "fibers/coroutine_scope.hpp"
#include "types/exceptions.hpp"

namespace troupe::detail {
namespace {

[[noreturn]] void throw_timeout(Core& core, const Object& object, Duration timeout) {
  const Call* call =
      core.caller.objects.owns(object.id) ? core.caller.calls.find(CallId{object.id.serial}) : nullptr;
  throw Timeout{fmt::format("{} gave no result within {:g} s",
                            call != nullptr ? call->spec.code->name : "a future",
                            std::chrono::duration<double>{timeout}.count())};
}

/// Entered and left with the lock.
[[noreturn]] void throw_failure(Core& core, const Object& object) {
  const std::shared_ptr<const Failure> failure = object.failure;
  mark_read(failure);
  const EventLoop::Unlocked unlocked{core.loop};
  throw_as_registered(*failure, core.code);
}

/// For a value of which a device array is lost.
View read_rebuilt(const ObjectRef& object, BlockId block, const std::string& why, Time deadline) {
  Core& core = Core::of(object);
  std::optional<Duration> timeout;
  if (deadline != never) timeout = std::max<Duration>(deadline - core.loop.now(), {});
  {
    const EventLoop::Locked locked{core.loop};
    core.caller.objects.report_lost(object, block);
  }
  try {
    return read(object, timeout);
  } catch (const ObjectLost&) {
    throw ObjectLost{why + ". It cannot be made again: only the results of tasks with retries are rebuilt"};
  }
}

}  // namespace

View read(const ObjectRef& object, std::optional<Duration> timeout) {
  Core& core = Core::of(object);
  const EventLoop::Locked locked{core.loop};
  const Time deadline = deadline_of(core.loop, timeout);
  while (true) {
    if (!object->settled) {
      core.caller.objects.want(object);
      if (!core.waits.until([&] { return object->settled; }, deadline, {&object, 1}))
        throw_timeout(core, *object, *timeout);
    }
    if (object->failure) throw_failure(core, *object);
    const Payload& value = object->value;
    if (!value.block) return {.bytes = value.bytes, .references = value.references};

    // Pinning gives up the lock, and a rebuild may replace the value meanwhile.
    const Block block = *value.block;
    const bool has_device_arrays = value.has_device_arrays();
    std::vector<ObjectRef> references = value.references;
    if (std::optional<View> view = core.store.pin(block, deadline)) {
      view->references = std::move(references);
      if (has_device_arrays)
        view->read_again = ReadAgain::by(
            [=](const std::string& why) { return read_rebuilt(object, block.id, why, deadline); });
      return std::move(*view);
    }
    core.caller.objects.report_lost(object, block.id);
  }
}

std::vector<bool> wait_for(std::span<const ObjectRef> objects, std::size_t count,
                           std::optional<Duration> timeout) {
  if (count > objects.size()) {
    throw InvalidArgument{fmt::format("cannot wait for {} of {} futures", count, objects.size())};
  }
  if (objects.empty()) return {};
  Core& core = Core::of(objects.front());
  for (const ObjectRef& object : objects) core.check_own(object);

  const EventLoop::Locked locked{core.loop};
  for (const ObjectRef& object : objects) core.caller.objects.want(object);
  core.waits.until_settled(objects, count, deadline_of(core.loop, timeout));
  std::vector<bool> settled;
  settled.reserve(objects.size());
  for (const ObjectRef& object : objects) settled.push_back(object->settled);
  return settled;
}

bool is_settled(const ObjectRef& object) {
  Core& core = Core::of(object);
  const EventLoop::Locked locked{core.loop};
  if (object->settled) return true;
  core.caller.objects.want(object);
  core.loop.poll();
  return object->settled;
}

void throw_if_failed(const ObjectRef& object) {
  const EventLoop::Locked locked{Core::of(object).loop};
  if (object->failure) mark_read(object->failure).raise();
}

void expect_no_reader(const ObjectRef& object) {
  if (!object || Core::of(object).is_inherited()) return;
  const EventLoop::Locked locked{Core::of(object).loop};
  object->expects_reader = false;
  if (object->failure) mark_read(object->failure);
}

void cancel(const ObjectRef& object, Cancel how) {
  Core& core = Core::of(object);
  const EventLoop::Locked locked{core.loop};
  if (how == Cancel::Force && core.caller.objects.owns(object->id)) {
    if (const Call* call = core.caller.calls.find(CallId{object->id.serial});
        call != nullptr && !call->spec.demand) {
      throw InvalidArgument{call->spec.code->name +
                            " is an actor's method and cannot be cancelled by force: " +
                            "cancel it cooperatively, or kill the actor"};
    }
  }
  core.caller.calls.cancel(object, how == Cancel::Force);
}

std::optional<Location> location_of(const ObjectRef& object) {
  const EventLoop::Locked locked{Core::of(object).loop};
  if (!object->settled || object->failure || !object->value.block) return std::nullopt;
  return Location{object->value.block->node, object->value.block->size};
}

void spill(const ObjectRef& object) {
  Core& core = Core::of(object);
  const EventLoop::Locked locked{core.loop};
  if (!object->settled || object->failure || !object->value.block) return;
  core.transport.send(store_at(object->value.block->node), SpillBlock{object->value.block->id});
  if (const NodeId here = core.transport.self().node; here != object->value.block->node)
    core.transport.send(store_at(here), FreeBlock{object->value.block->id});  // Its copy, if it has one.
  core.loop.flush();
}

ObjectRef continue_with(const ObjectRef& object, std::function<void(const Deliver&)> step,
                        IfFailed if_failed) {
  Core& core = Core::of(object);
  const EventLoop::Locked locked{core.loop};
  core.loop.check_connected();
  ObjectRef result = core.caller.objects.make();
  core.caller.continuations[result->id] = object->id;
  auto job = [&core, object, result, if_failed, step = std::move(step)]() mutable {
    core.caller.continuations.erase(result->id);
    std::shared_ptr<const Failure> failure = result->failure;
    if (!failure && if_failed == IfFailed::PassOn) failure = object->failure;
    Payload value;
    {
      const EventLoop::Unlocked unlocked{core.loop};
      try {
        if (!failure)
          step([&](Encodable delivered) { value = core.store.encode(delivered, core.transport.self()); });
      } catch (...) {
        failure = core.expect_reader(current_failure("a continuation", core.code));
      }
      step = nullptr;  // What it captured may make calls as it goes.
    }
    if (failure) {
      core.caller.objects.fail(result, std::move(failure));
    } else {
      core.caller.objects.settle(result, std::move(value));
    }
  };
  core.caller.objects.when_settled(
      object, [&core, job = std::move(job)]() mutable { core.fibers.post(std::move(job)); });
  return result;
}

ObjectRef after_inner(const ObjectRef& outer) {
  Core& core = Core::of(outer);
  const EventLoop::Locked locked{core.loop};
  core.loop.check_connected();
  ObjectTable& objects = core.caller.objects;
  ObjectRef both = objects.make();
  core.caller.continuations[both->id] = outer->id;
  objects.when_settled(outer, [&caller = core.caller, outer, both] {
    const ObjectRef& inner = outer->value.references.empty() ? outer : outer->value.references.front();
    caller.continuations[both->id] = inner->id;
    caller.objects.when_settled(inner, [&caller, both] {
      caller.continuations.erase(both->id);
      caller.objects.settle(both, Payload::of({}));
    });
  });
  return both;
}

bool resume_when_settled(const ObjectRef& object, std::coroutine_handle<> coroutine) {
  Core& core = Core::of(object);
  const EventLoop::Locked locked{core.loop};
  if (object->settled || core.loop.disconnection()) return false;
  if (FiberCall* call = core.fibers.fiber_call()) {
    if (call->cancelled()) return false;
    core.caller.objects.when_settled(object, call->coroutines().add(coroutine, object->id));
    return true;
  }
  core.caller.objects.when_settled(object, [&core, coroutine] {
    core.fibers.post([&core, coroutine] {
      const EventLoop::Unlocked unlocked{core.loop};
      coroutine.resume();
    });
  });
  return true;
}

ObjectRef next_item(const ObjectRef& stream, std::optional<Duration> timeout) {
  Core& core = Core::of(stream);
  const EventLoop::Locked locked{core.loop};
  const auto has_update = [&] { return stream->settled || !stream->stream->items.empty(); };
  if (!core.waits.until(has_update, deadline_of(core.loop, timeout), {&stream, 1}))
    throw_timeout(core, *stream, *timeout);
  if (!stream->stream->items.empty()) return core.caller.calls.take_item(*stream);
  if (stream->failure) throw_failure(core, *stream);
  return nullptr;
}

void abandon(const ObjectRef& stream) noexcept {
  if (stream && !Core::of(stream).is_inherited()) cancel(stream, Cancel::Cooperative);
}

}  // namespace troupe::detail
