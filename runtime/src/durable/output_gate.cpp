#include "durable/output_gate.hpp"

namespace troupe::detail {
namespace {

constexpr std::size_t commit_chunk_bytes = std::size_t{1} << 20U;

/// On a disk that is this fast, waking the worker would be a good part of a call's time.
constexpr Duration longest_polled_commit = std::chrono::microseconds{500};

// A caller is asked which answers it has got, once there are this many.
constexpr std::size_t answers_per_settle_request = 256;
constexpr std::size_t answer_bytes_per_settle_request = std::size_t{1} << 20U;

/// A caller of an earlier release never answers AskSettledCalls. It has at most 4,096 unfinished calls, so
/// older receipts can be dropped.
constexpr std::size_t max_receipts_unasked = 16'384;

ObjectId id_of_call(Address caller, CallId call) { return {caller, static_cast<std::uint64_t>(call)}; }

void merge_changes(MemberChanges& earlier, MemberChanges later) {
  if (later.schema) earlier.schema = std::move(later.schema);
  if (later.cleared) earlier.entries.clear();
  earlier.cleared = earlier.cleared || later.cleared;
  earlier.discarded = later.discarded;
  while (!later.entries.empty()) {
    auto inserted = earlier.entries.insert(later.entries.extract(later.entries.begin()));
    if (!inserted.inserted) inserted.position->second = std::move(inserted.node.mapped());
  }
}

}  // namespace

void OutputGate::load_receipts() {
  ReadReceipts next{.actor = actor_};
  for (std::map<ObjectId, Receipt> page; !(page = core_.rpc.ask(state_address, next)).empty();) {
    next.after = page.rbegin()->first;
    inherited_.merge(page);
  }
  for (const auto& [call, receipt] : inherited_) {
    CallerReceipts& receipts = callers_[call.owner];
    receipts.calls.insert(CallId{call.serial});
    receipts.answered.push_back(CallId{call.serial});
    core_.watcher.watch(call.owner);
  }
}

bool OutputGate::answer_from_receipt(Address caller, CallId call) {
  const auto entry = inherited_.extract(id_of_call(caller, call));
  if (!entry) return false;
  send({caller, call, {.bytes = std::move(entry.mapped().result)}, std::move(entry.mapped().failure)});
  return true;
}

void OutputGate::add(ChangedMembers changes, ObjectId call, std::optional<Receipt> receipt) {
  if (failure_) return;
  for (auto& [name, member] : changes) merge_changes(pending_.members[name], std::move(member));
  if (receipt) {
    pending_.receipts.insert_or_assign(pending_.receipts.end(), call, std::move(*receipt));
    std::set<CallId>& calls = callers_[call.owner].calls;
    calls.insert(calls.end(), CallId{call.serial});
    core_.watcher.watch(call.owner);  // It may have ended while the call waited.
  }
  commit();
}

void OutputGate::commit() {
  if (!is_idle() || pending_.members.empty()) return;
  const std::string encoded = wire::encode(std::exchange(pending_, {}));
  for (std::string_view rest = encoded; !rest.empty();) {
    const std::string_view chunk = rest.substr(0, commit_chunk_bytes);
    rest.remove_prefix(chunk.size());
    core_.transport.send(state_address, CommitState{actor_, incarnation_, chunk, rest.empty()});
  }
  ++sent_;
  sent_at_ = core_.loop.now();
  if (last_commit_time_ < longest_polled_commit)
    core_.loop.expect_message_by(sent_at_ + (2 * last_commit_time_));
}

void OutputGate::release(CallOutcome answer) {
  if (failure_) answer.failure = failure_;
  if (is_idle()) {
    send(std::move(answer));
  } else {
    held_.push_back({pending_.members.empty() ? sent_ : sent_ + 1, std::move(answer)});
  }
}

void OutputGate::on(const StateCommitted& message) {
  ++stored_;
  last_commit_time_ = core_.loop.now() - sent_at_;
  if (message.failure) {
    failure_ = {message.failure->code,
                "the state of '" + to_string(actor_) + "' cannot be stored: " + message.failure->message};
    pending_ = {};
  }
  commit();
  for (; !held_.empty() && (failure_ || held_.front().commit <= stored_); held_.pop_front()) {
    if (failure_) held_.front().answer.failure = failure_;
    send(std::move(held_.front().answer));
  }
}

void OutputGate::send(CallOutcome answer) {
  answer.send(core_);
  note_answered(answer.caller, answer.call, answer.value.bytes.size());
}

void OutputGate::note_answered(Address caller, CallId call, std::size_t bytes) {
  const auto found = callers_.find(caller);
  if (found == callers_.end()) return;
  CallerReceipts& receipts = found->second;
  receipts.answered.push_back(call);
  receipts.answered_bytes += bytes;
  if (receipts.answered.size() < answers_per_settle_request &&
      receipts.answered_bytes < answer_bytes_per_settle_request)
    return;
  receipts.answered_bytes = 0;
  core_.transport.send(caller, AskSettledCalls{incarnation_.actor, std::exchange(receipts.answered, {})});
  while (!receipts.has_replied && receipts.calls.size() > max_receipts_unasked)
    drop_receipt(caller, receipts.calls.extract(receipts.calls.begin()).value());
}

void OutputGate::on(Address caller, const SettledCalls& message) {
  const auto found = callers_.find(caller);
  if (found == callers_.end()) return;
  found->second.has_replied = true;
  for (const CallId call : message.calls) {
    if (found->second.calls.erase(call) > 0) drop_receipt(caller, call);
  }
}

void OutputGate::on_death(Address caller) {
  if (const auto entry = callers_.extract(caller)) {
    for (const CallId call : entry.mapped().calls) drop_receipt(caller, call);
  }
}

void OutputGate::drop_receipt(Address caller, CallId call) {
  const ObjectId id = id_of_call(caller, call);
  inherited_.erase(id);
  if (pending_.receipts.erase(id) == 0) pending_.settled_calls.push_back(id);
}

}  // namespace troupe::detail
