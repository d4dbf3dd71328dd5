#include "worker/activation.hpp"

#include <unistd.h>

#include <utility>

namespace troupe::detail {

Activation::Activation(Workplace& place, Address caller, const Code& code, RunCall call,
                       std::vector<Input> inputs)
    : place_{place}, caller_{caller}, code_{code}, call_{std::move(call)}, inputs_{std::move(inputs)} {}

void Activation::run(Instance& instance) {
  Core& core = place_.core;
  fiber_ = core.fibers.current();
  if (call_.time_limit) core.loop.wake_at(deadline = deadline_of(core.loop, call_.time_limit));
  if (call_.at_most_once) {
    announce_start();
    // TASK-2: the news must have left this process, which a crash would take it down with.
    const auto has_left = [&] { return !core.loop.holds_back_from(caller_) || core.loop.disconnection(); };
    while (!core.loop.wait(has_left, core.loop.now() + std::chrono::milliseconds{1})) {
    }
  }
  on_resume(false);
  {
    const EventLoop::Unlocked unlocked{core.loop};
    try {
      code_.callable.run(*this, place_.context, instance);
    } catch (...) {
      failure_ = current_failure(code_.name);
    }
  }
  if (coroutines_) coroutines_->join();  // Those of a constructor, or of an argument's destructor.
  leave_stage();
  if (caller_ == head_address) {
    // An actor's creator lets go of the arguments once it is constructed, so their owners must have counted
    // this process by then.
    core.loop.wait([&] { return !core.caller.objects.registering(); }, never);
  }
  if (call_.stream && call_.stream->pick) {
    if (yielded_ > call_.stream->first) {
      failure_.reset();
    } else if (!failure_) {
      failure_ = {ErrorCode::ObjectLost, code_.name + " yielded fewer items when run again to rebuild one"};
    }
  }
}

void Activation::answer() {
  Core& core = place_.core;
  if (failure_ || answered_) {
    if (result_.block) core.transport.send(store_at(result_.block->node), FreeBlock{result_.block->id});
    result_ = {};
  }
  if (std::exchange(answered_, true)) return;
  core.transport.send(caller_,
                      CallDone{call_.call, core.caller.objects.send(result_, caller_), std::move(failure_)});
}

bool Activation::hand_back() {
  if (!lost_input_ || answered_) return false;
  place_.core.transport.send(caller_, *lost_input_);
  place_.core.transport.send(caller_, CallDeclined{call_.call});
  return true;
}

void Activation::abort(Failure failure, bool force) {
  request_stop(force);
  if (std::exchange(answered_, true)) return;
  place_.core.transport.send(caller_, CallDone{.call = call_.call, .failure = std::move(failure)});
}

void Activation::request_stop(bool force) {
  cancelled_ = true;
  wake_fibers();
  if (coroutines_) coroutines_->resume_all();
  if (has_children_) place_.core.caller.calls.cancel_children(id(), force);
}

void Activation::allow_items(std::uint64_t limit) {
  if (call_.stream) call_.stream->limit = limit;
  wake_fibers();
}

void Activation::wake_fibers() {
  if (coroutines_) {
    place_.core.fibers.wake_all_of(*this);
  } else {
    place_.core.fibers.wake(fiber_);
  }
}

bool Activation::is_running() const {
  return running_ || fibers_at_latches_ > (coroutines_ ? coroutines_->unfinished() : 0);
}

CoroutineScope& Activation::coroutines() {
  if (!coroutines_)
    coroutines_ = std::make_shared<CoroutineScope>(place_.core.fibers, static_cast<Occupant&>(*this));
  return *coroutines_;
}

View Activation::argument(std::size_t index) {
  const Input& input = inputs_.at(index);
  if (!input.future) return {.bytes = input.literal.bytes, .references = input.literal.references};
  const bool may_hand_back = place_.holds_more_than_cpus && call_.lease != LeaseId{};
  View view = may_hand_back ? read_unless_lost(input.future) : read(input.future, std::nullopt);
  pins_.push_back(view.pin);
  return view;
}

View Activation::read_unless_lost(const ObjectRef& input) {
  Core& core = place_.core;
  {
    const EventLoop::Locked locked{core.loop};
    if (const std::optional<Block> block = input->value.block;
        block && !core.caller.objects.owns(input->id)) {
      std::vector<ObjectRef> references = input->value.references;
      if (std::optional<View> view = input->settled ? core.store.pin(*block, never) : std::nullopt) {
        view->references = std::move(references);
        return std::move(*view);
      }
      core.caller.objects.report_lost(input, block->id);
      if (!input->settled && place_.handed_back.emplace(id(), block->id).second) {
        lost_input_ = Fetch{input->id, block->id};
        throw ObjectLost{"an input is being made again"};
      }
    }
  }
  return read(input, std::nullopt);
}

void Activation::emit(Encodable item) {
  Core& core = place_.core;
  const StreamRange& range = call_.stream.value();
  const std::uint64_t index = yielded_;
  if (cancelled() || (range.pick && index > range.first)) throw Cancelled{"its reader has gone"};
  if (index < range.first) {
    ++yielded_;
    return;
  }
  if (range.pick) {
    result_ = core.store.encode(item, caller_);
    ++yielded_;
    throw Cancelled{"the item that was lost has been made again"};
  }
  {
    const EventLoop::Locked locked{core.loop};
    core.waits.until([&] { return index < range.limit; }, never);
  }
  const Payload value = core.store.encode(item, caller_);
  const EventLoop::Locked locked{core.loop};
  ++yielded_;
  core.transport.send(caller_, StreamItem{call_.call, core.caller.objects.send(value, caller_)});
}

void Activation::finish(Encodable result) {
  if (!call_.stream) result_ = place_.core.store.encode(result, caller_);
}

void Activation::join_coroutines() noexcept {
  if (!coroutines_) return;
  const EventLoop::Locked locked{place_.core.loop};
  coroutines_->join();
}

void Activation::announce_start() {
  if (actor != nullptr || caller_ == place_.core.transport.self() || std::exchange(announced_, true)) return;
  place_.core.transport.send(caller_, CallStarted{call_.call});
  place_.core.loop.flush();
}

void Activation::on_suspend(bool on_time) {
  if (on_time && actor == nullptr) ++place_.timed_waits;
  leave_stage();
  announce_start();
}

void Activation::on_resume(bool on_time) {
  running_ = true;
  if (on_time && actor == nullptr) --place_.timed_waits;
  StatusPage& page = place_.page;
  page.running = id();
  page.running_name.at(code_.name.copy(page.running_name.data(), page.running_name.size() - 1)) = '\0';
  if (place_.core.welcome.settings.timeline) on_stage_since_ = place_.core.loop.now();
}

void Activation::leave_stage() {
  running_ = false;
  place_.page.running = {};
  Core& core = place_.core;
  if (core.welcome.settings.timeline) {
    core.reports.send(Span{code_.name, getpid(), on_stage_since_, core.loop.now()});
  }
}

}  // namespace troupe::detail
