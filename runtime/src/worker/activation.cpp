#include "worker/activation.hpp"

#include <unistd.h>

#include <utility>

#include "types/exceptions.hpp"
#include "worker/hosted_actor.hpp"

namespace troupe::detail {

Activation::Activation(Workplace& place, Address caller, const Code& code, RunCall call,
                       std::vector<Input> inputs)
    : place_{place}, caller_{caller}, code_{code}, call_{std::move(call)}, inputs_{std::move(inputs)} {}

void Activation::run(Instance& instance) {
  Core& core = place_.core;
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
      code_.callable.run(*this, place_.context, instance);
    } catch (...) {
      failure_ =
          purpose == Purpose::Start ? current_failure(code_.name) : current_failure(code_.name, core.code);
    }
  }
  if (coroutines_) coroutines_->join();  // Those of a constructor, or of an argument's destructor.
  if (purpose == Purpose::Start && !failure_) start_actor();
  if (saves_state()) collect_changes(actor->admitted > 1 ? Calls::GoOn : Calls::HaveEnded);
  leave_stage();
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

void Activation::record_end(const Failure* failure) {
  CallRecorder* recorder = place_.core.activity.recorder();
  if (recorder == nullptr || purpose == Purpose::Snapshot) return;
  const Time now = place_.core.loop.now();
  const Duration ran = began != Time{} ? now - began : Duration{};
  if (began != Time{}) recorder->count_run(code_, ran);
  recorder->note({code_, listed_id(), actor_id(), failure, now, ran});
}

ObjectId Activation::actor_id() const { return actor != nullptr ? actor->incarnation.actor : ObjectId{}; }

std::string Activation::title() const {
  const std::string call = purpose == Purpose::Start ? "the constructor of " + name() : name();
  return actor != nullptr ? call + " on " + title_of(*actor) : call;
}

void Activation::start_actor() {
  Durability* durable = actor->durable.get();
  const Code* hook = actor->traits->on_start.get();
  if (durable == nullptr && hook == nullptr) return;
  EventLoop& loop = place_.core.loop;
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
    hook->callable.run(*this, place_.context, actor->instance);
  } catch (...) {
    failure_ = current_failure(step);
  }
}

bool Activation::saves_state() const {
  if (actor == nullptr || !actor->durable || purpose == Purpose::Start) return false;
  return actor->stores_each_call() || purpose == Purpose::Snapshot || purpose == Purpose::Stop;
}

void Activation::collect_changes(Calls calls) {
  if (!effect_) effect_ = std::make_unique<Effect>();
  Durability& durable = *actor->durable;
  do {  // The last snapshot may fail while the lock is given up.
    if (std::exchange(durable.has_lost_snapshot, false)) durable.members.save_everything_next();
    const EventLoop::Unlocked unlocked{place_.core.loop};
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

const std::optional<Failure>& Activation::saving_failure() const {
  static const std::optional<Failure> none;
  return effect_ ? effect_->saving_failure : none;
}

ChangedMembers Activation::take_changes() { return std::exchange(effect_->changes, {}); }

std::optional<Receipt> Activation::receipt() const {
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
void Activation::store_before_item() {
  OutputGate& gate = actor->durable->gate;
  collect_changes(Calls::GoOn);
  if (const std::optional<Failure>& failure = saving_failure()) failure->raise();
  gate.add(take_changes(), id(), receipt());
  place_.core.waits.until([&] { return gate.is_idle(); }, never);
  if (const std::optional<Failure>& failure = gate.failure()) failure->raise();
}

void Activation::answer() {
  Core& core = place_.core;
  if (purpose == Purpose::Call && !answered_ && !failure_) {  // The usual case, which moves nothing.
    answered_ = true;
    core.transport.send(caller_, CallDone{call_.call, core.caller.objects.send(result_, caller_)});
  } else if (std::optional<Answer> answer = take_answer()) {
    answer->send(core);
  }
}

std::optional<Answer> Activation::take_answer() {
  Answer answer{caller_, call_.call, std::move(result_), std::move(failure_)};
  if (purpose == Purpose::Call && !std::exchange(answered_, true)) return answer;
  answer.drop_value(place_.core);
  return std::nullopt;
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
  record_end(&failure);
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
View Activation::hand_back_unless_seen(const ObjectRef& input, BlockId lost) {
  {
    const EventLoop::Locked locked{place_.core.loop};
    place_.core.caller.objects.report_lost(input, lost);
    if (!input->settled && place_.handed_back.emplace(id(), lost).second) {
      lost_input_ = Fetch{input->id, lost};
      throw ObjectLost{"an input is being made again"};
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
    if (index >= range.limit) await_reader([&] { return index < range.limit; });
    if (saves_state()) store_before_item();
  }
  const Payload value = core.store.encode(item, caller_);
  const EventLoop::Locked locked{core.loop};
  ++yielded_;
  core.transport.send(caller_, StreamItem{call_.call, core.caller.objects.send(value, caller_)});
}

/// Nobody knows which call is to read the stream, so the search for deadlocks cannot follow this wait.
void Activation::await_reader(const std::function<bool()>& has_room) {
  Core& core = place_.core;
  const Duration patience =
      std::max<Duration>(core.welcome.settings.warn_after, std::chrono::milliseconds{10});
  while (actor != nullptr && !has_warned_of_reader_ &&
         !core.waits.until(has_room, deadline_of(core.loop, patience))) {
    if (actor->mailbox.empty()) continue;
    has_warned_of_reader_ = true;
    core.reports.send_at_once(actor->mailbox.front().name() + " on " + title_of(*actor) +
                              " is queued behind " + code_.name + ", which waits for its stream to be read");
  }
  core.waits.until(has_room, never);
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
  if (actor != nullptr) place_.on_actor_waits();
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
