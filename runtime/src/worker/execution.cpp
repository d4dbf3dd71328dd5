#include "worker/execution.hpp"

#include <unistd.h>

#include <utility>

#include "types/exceptions.hpp"
#include "worker/hosted_actor.hpp"

namespace troupe::detail {

Execution::Execution(WorkerState& worker, Address caller, const Code& code, RunCall call,
                     std::vector<Input> inputs)
    : worker_{worker}, caller_{caller}, code_{code}, call_{std::move(call)}, inputs_{std::move(inputs)} {}

void Execution::run(Instance& instance) {
  Core& core = worker_.core;
  fiber_ = core.fibers.current();
  if (call_.time_limit) {
    deadline = deadline_of(core.loop, call_.time_limit);
    core.loop.wake_at(deadline);
  }
  if (call_.at_most_once) {
    announce_start();
    // TASK-2: CallStarted must leave this process before the call runs, or a crash could lose it.
    const auto has_left = [&] { return !core.loop.holds_back_from(caller_) || core.loop.disconnection(); };
    while (!core.loop.wait(has_left, core.loop.now() + std::chrono::milliseconds{1})) {
    }
  }
  if (core.activity.recorder() != nullptr) began = core.loop.now();
  on_resume(false);
  {
    const EventLoop::Unlocked unlocked{core.loop};
    try {
      code_.callable.run(*this, worker_.context, instance);
    } catch (...) {
      failure_ =
          purpose == Purpose::Start ? current_failure(code_.name) : current_failure(code_.name, core.code);
    }
  }
  if (coroutines_) coroutines_->join();  // Those of a constructor, or of an argument's destructor.
  if (purpose == Purpose::Start && !failure_) start_actor();
  if (saves_state()) collect_changes(actor->admitted > 1 ? Calls::GoOn : Calls::HaveEnded);
  stop_running();
  if (purpose == Purpose::Start) {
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
  if (!answered_ && !lost_input_) record_end(failure_ ? &*failure_ : nullptr);
}

void Execution::record_end(const Failure* failure) {
  CallRecorder* recorder = worker_.core.activity.recorder();
  if (recorder == nullptr || purpose == Purpose::Snapshot) return;
  const Time now = worker_.core.loop.now();
  const Duration ran = began != Time{} ? now - began : Duration{};
  if (began != Time{}) recorder->count_run(code_, ran);
  recorder->note({code_, listed_id(), actor_id(), failure, now, ran});
}

ObjectId Execution::actor_id() const { return actor != nullptr ? actor->incarnation.actor : ObjectId{}; }

std::string Execution::title() const {
  const std::string call = purpose == Purpose::Start ? "the constructor of " + name() : name();
  return actor != nullptr ? call + " on " + title_of(*actor) : call;
}

void Execution::start_actor() {
  Durability* durable = actor->durable.get();
  const Code* hook = actor->traits->on_start.get();
  if (durable == nullptr && hook == nullptr) return;
  EventLoop& loop = worker_.core.loop;
  const EventLoop::Unlocked unlocked{loop};
  std::string_view step = "restoring its state";
  try {
    if (durable != nullptr) {
      durable->members.restore(actor->instance.get());
      const EventLoop::Locked locked{loop};
      durable->gate.load_receipts();
    }
    if (hook == nullptr) return;
    step = hook->name;
    is_start_hook = true;
    hook->callable.run(*this, worker_.context, actor->instance);
  } catch (...) {
    failure_ = current_failure(step);
  }
}

bool Execution::saves_state() const {
  if (actor == nullptr || !actor->durable || purpose == Purpose::Start) return false;
  return actor->stores_each_call() || purpose == Purpose::Snapshot || purpose == Purpose::Stop;
}

void Execution::collect_changes(Calls calls) {
  if (!effect_) effect_ = std::make_unique<Effect>();
  Durability& durable = *actor->durable;
  do {  // The last snapshot may fail while the lock is given up.
    if (std::exchange(durable.has_lost_snapshot, false)) durable.members.save_everything_next();
    const EventLoop::Unlocked unlocked{worker_.core.loop};
    try {
      if (!effect_->saving_failure)
        effect_->changes = durable.members.take_changes(actor->instance.get(), calls);
      effect_->has_changed_state = effect_->has_changed_state || !effect_->changes.empty();
    } catch (...) {
      effect_->saving_failure = current_failure("storing the state after " + code_.name);
    }
  } while (durable.has_lost_snapshot);
  if (effect_->saving_failure) failure_ = effect_->saving_failure;
}

const std::optional<Failure>& Execution::saving_failure() const {
  static const std::optional<Failure> none;
  return effect_ ? effect_->saving_failure : none;
}

ChangedMembers Execution::take_changes() { return std::exchange(effect_->changes, {}); }

std::optional<Receipt> Execution::receipt() const {
  if (purpose != Purpose::Call) return std::nullopt;
  if (!call_.stream && failure_) return Receipt{.failure = failure_};
  if (!call_.stream && !result_.block && result_.references.empty()) return Receipt{.result = result_.bytes};
  if (!effect_->has_changed_state) return std::nullopt;
  if (call_.stream) {
    return Receipt{.failure = Failure{
                       ErrorCode::ActorDied,
                       code_.name + " was cut off, and cannot run again: it had changed the actor's state"}};
  }
  return Receipt{.failure = Failure{ErrorCode::ObjectLost,
                                    code_.name +
                                        " has taken effect, but its result was lost in a crash. A result is "
                                        "stored only up to 64 KiB, and with no future or handle in it"}};
}

/// DURABLE-1 holds for a stream's items too.
void Execution::store_before_item() {
  OutputGate& gate = actor->durable->gate;
  collect_changes(Calls::GoOn);
  if (const std::optional<Failure>& failure = saving_failure()) failure->raise();
  gate.add(take_changes(), id(), receipt());
  worker_.core.waits.until([&] { return gate.is_idle(); }, never);
  if (const std::optional<Failure>& failure = gate.failure()) failure->raise();
}

void Execution::answer() {
  Core& core = worker_.core;
  if (purpose == Purpose::Call && !answered_ && !failure_) {  // The usual case, which moves nothing.
    answered_ = true;
    core.transport.send(caller_, CallDone{call_.call, core.caller.objects.send(result_, caller_)});
  } else if (std::optional<CallOutcome> answer = take_answer()) {
    answer->send(core);
  }
}

std::optional<CallOutcome> Execution::take_answer() {
  CallOutcome answer{caller_, call_.call, std::move(result_), std::move(failure_)};
  if (purpose == Purpose::Call && !std::exchange(answered_, true)) return answer;
  answer.drop_value(worker_.core);
  return std::nullopt;
}

bool Execution::hand_back() {
  if (!lost_input_ || answered_) return false;
  worker_.core.transport.send(caller_, *lost_input_);
  worker_.core.transport.send(caller_, CallDeclined{call_.call});
  return true;
}

void Execution::abort(Failure failure, bool force) {
  request_stop(force);
  if (std::exchange(answered_, true)) return;
  record_end(&failure);
  worker_.core.transport.send(caller_, CallDone{.call = call_.call, .failure = std::move(failure)});
}

void Execution::request_stop(bool force) {
  cancelled_ = true;
  wake_fibers();
  if (coroutines_) coroutines_->resume_all();
  if (has_children_) worker_.core.caller.calls.cancel_children(id(), force);
}

void Execution::allow_items(std::uint64_t limit) {
  if (call_.stream) call_.stream->limit = limit;
  wake_fibers();
}

void Execution::wake_fibers() {
  if (coroutines_) {
    worker_.core.fibers.wake_all_of(*this);
  } else {
    worker_.core.fibers.wake(fiber_);
  }
}

bool Execution::is_running() const {
  return running_ || fibers_at_latches_ > (coroutines_ ? coroutines_->unfinished() : 0);
}

CoroutineScope& Execution::coroutines() {
  if (!coroutines_)
    coroutines_ = std::make_shared<CoroutineScope>(worker_.core.fibers, static_cast<FiberCall&>(*this));
  return *coroutines_;
}

View Execution::argument(std::size_t index) {
  const Input& input = inputs_.at(index);
  if (!input.future) return {.bytes = input.literal.bytes, .references = input.literal.references};
  const bool may_hand_back = worker_.holds_more_than_cpus && call_.lease != LeaseId{};
  View view = may_hand_back ? read_unless_lost(input.future) : read(input.future, std::nullopt);
  pins_.push_back(view.pin);
  return view;
}

View Execution::read_unless_lost(const ObjectRef& input) {
  Core& core = worker_.core;
  std::optional<Block> block;
  {
    const EventLoop::Locked locked{core.loop};
    if (!core.caller.objects.owns(input->id)) block = input->value.block;
    Payload value = block && input->settled ? input->value : Payload{};
    if (std::optional<View> view = value.block ? core.store.pin(*block, never) : std::nullopt) {
      if (value.has_device_arrays())
        view->read_again = ReadAgain::by(
            [this, input, id = block->id](const std::string&) { return hand_back_unless_seen(input, id); });
      view->references = std::move(value.references);
      return std::move(*view);
    }
  }
  return block ? hand_back_unless_seen(input, block->id) : read(input, std::nullopt);
}

/// Throws, for the task to be handed back. If that has been done for this loss already, it waits here
/// instead.
View Execution::hand_back_unless_seen(const ObjectRef& input, BlockId lost) {
  {
    const EventLoop::Locked locked{worker_.core.loop};
    worker_.core.caller.objects.report_lost(input, lost);
    if (!input->settled && worker_.handed_back.emplace(id(), lost).second) {
      lost_input_ = Fetch{input->id, lost};
      throw ObjectLost{"an input is being made again"};
    }
  }
  return read(input, std::nullopt);
}

void Execution::emit(Encodable item) {
  Core& core = worker_.core;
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
    if (index >= range.limit) await_reader([&] { return index < range.limit; });
    if (saves_state()) store_before_item();
  }
  const Payload value = core.store.encode(item, caller_);
  const EventLoop::Locked locked{core.loop};
  ++yielded_;
  core.transport.send(caller_, StreamItem{call_.call, core.caller.objects.send(value, caller_)});
}

/// Nobody knows which call is to read the stream, so the search for deadlocks cannot follow this wait.
void Execution::await_reader(const std::function<bool()>& has_room) {
  Core& core = worker_.core;
  const Duration timeout =
      std::max<Duration>(core.welcome.settings.warn_after, std::chrono::milliseconds{10});
  while (actor != nullptr && !has_warned_of_reader_ &&
         !core.waits.until(has_room, deadline_of(core.loop, timeout))) {
    if (actor->mailbox.empty()) continue;
    has_warned_of_reader_ = true;
    core.reports.send_at_once(actor->mailbox.front().name() + " on " + title_of(*actor) +
                              " is queued behind " + code_.name + ", which waits for its stream to be read");
  }
  core.waits.until(has_room, never);
}

void Execution::finish(Encodable result) {
  if (!call_.stream) result_ = worker_.core.store.encode(result, caller_);
}

void Execution::join_coroutines() noexcept {
  if (!coroutines_) return;
  const EventLoop::Locked locked{worker_.core.loop};
  coroutines_->join();
}

void Execution::announce_start() {
  if (actor != nullptr || caller_ == worker_.core.transport.self() || std::exchange(announced_, true)) return;
  worker_.core.transport.send(caller_, CallStarted{call_.call});
  worker_.core.loop.flush();
}

void Execution::on_suspend(bool on_time) {
  if (on_time && actor == nullptr) ++worker_.timed_waits;
  if (actor != nullptr) worker_.on_actor_waits();
  stop_running();
  announce_start();
}

void Execution::on_resume(bool on_time) {
  running_ = true;
  if (on_time && actor == nullptr) --worker_.timed_waits;
  StatusPage& page = worker_.page;
  page.running = id();
  page.running_name.at(code_.name.copy(page.running_name.data(), page.running_name.size() - 1)) = '\0';
  if (worker_.core.welcome.settings.timeline) running_since_ = worker_.core.loop.now();
}

void Execution::stop_running() {
  running_ = false;
  worker_.page.running = {};
  Core& core = worker_.core;
  if (core.welcome.settings.timeline) {
    core.reports.send(Span{code_.name, getpid(), running_since_, core.loop.now()});
  }
}

}  // namespace troupe::detail
