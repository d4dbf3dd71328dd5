#include "services/state_store.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace troupe::detail {
namespace {

constexpr std::size_t answer_page_bytes = std::size_t{1} << 20U;
constexpr std::chrono::seconds backup_timeout{30};

Failure superseded() {
  return {ErrorCode::ActorDied, "the actor has ended, or has been started again elsewhere"};
}

}  // namespace

void StateStoreActor::on_frame(const Frame& frame) {
  if (!is_any_of<CommitState>(frame)) flush();  // Whoever asks must see what was sent before.
  dispatch(StateInbox{}, frame, *this);
}

void StateStoreActor::on_time() {
  flush();
  if (backup_ && clock_.reached(backup_->abandoned_at)) end_backup();
}

StateDatabase& StateStoreActor::database() {
  if (!database_) database_ = open_();
  return *database_;
}

template <class Request, class Work>
void StateStoreActor::answer(Address to, const Request& request, Work work) {
  try {
    transport_.answer(to, request, work());
  } catch (const Error& error) {
    transport_.refuse(to, request.ticket, Failure::of(error));
  }
}

void StateStoreActor::on(Address from, const CheckStateStore& message) {
  answer(from, message, [&] {
    database();
    return Nothing{};
  });
}

void StateStoreActor::on(Address from, const OpenState& message) {
  answer(from, message, [&] {
    Writer& writer = writers_[message.actor];
    const bool is_same_actor = writer.incarnation.actor == message.incarnation.actor;
    if (message.incarnation < writer.incarnation || (is_same_actor && writer.has_ended)) superseded().raise();
    if (!is_same_actor) writer.receipts.clear();
    writer = {message.incarnation, from, message.type, false, {}, std::move(writer.receipts)};
    if (const std::optional<std::string> type = database().type_of(message.actor);
        type && *type != message.type) {
      throw TypeMismatch{
          fmt::format("the state stored as '{}' is that of a {}, not a {}. Erase it, or use another name",
                      to_string(message.actor), *type, message.type)};
    }
    return database().schemas_of(message.actor);
  });
}

void StateStoreActor::on(Address from, const ReadEntries& message) {
  answer(from, message, [&] { return database().read(message.actor, message.member, message.after); });
}

void StateStoreActor::on(Address from, const ReadReceipts& message) {
  const std::map<ObjectId, Receipt>& receipts = writers_[message.actor].receipts;
  std::map<ObjectId, Receipt> page;
  std::size_t bytes = 0;
  for (auto next = receipts.upper_bound(message.after); next != receipts.end() && bytes < answer_page_bytes;
       ++next) {
    page.insert(page.end(), *next);
    bytes +=
        sizeof *next + next->second.result.size() + next->second.failure.value_or(Failure{}).message.size();
  }
  transport_.answer(from, message, page);
}

void StateStoreActor::on(Address from, const CommitState& message) {
  Writer& writer = writers_[message.actor];
  if (writer.worker != from || message.incarnation < writer.incarnation) {  // DURABLE-3
    if (message.is_last) transport_.send(from, StateCommitted{message.incarnation, superseded()});
    return;
  }
  writer.chunks += message.chunk;
  if (!message.is_last) return;
  unwritten_.push_back({message.actor, wire::decode<StateChanges>(std::exchange(writer.chunks, {}))});
  clock_.wake_at(clock_.now());
}

void StateStoreActor::flush() {
  if (unwritten_.empty()) return;
  std::vector<Commit> commits = std::exchange(unwritten_, {});
  store(commits);
}

void StateStoreActor::store(std::span<Commit> commits) {
  std::optional<Failure> failure;
  try {
    std::vector<StateWrite> writes;
    for (const Commit& commit : commits)
      writes.push_back({commit.actor, writers_.at(commit.actor).type, commit.changes.members});
    database().commit(writes);
  } catch (const Error& error) {
    failure = Failure::of(error);
  }
  if (failure && commits.size() > 1) {  // One that is too large for the room must not fail the others.
    for (Commit& commit : commits) store({&commit, 1});
    return;
  }
  for (Commit& commit : commits) {
    Writer& writer = writers_.at(commit.actor);
    transport_.send(writer.worker, StateCommitted{writer.incarnation, failure});
    for (const ObjectId call : commit.changes.settled_calls) writer.receipts.erase(call);
    if (failure || writer.has_ended) continue;
    for (auto& [call, receipt] : commit.changes.receipts)
      writer.receipts.insert_or_assign(writer.receipts.end(), call, std::move(receipt));
  }
}

void StateStoreActor::on(Address /*from*/, const CloseState& message) {
  claimed_.erase(message.actor);
  Writer& writer = writers_[message.actor];
  if (writer.incarnation.actor != message.id) writer = {.incarnation = {message.id}};
  writer.has_ended = true;
  writer.receipts.clear();
}

bool StateStoreActor::is_in_use(const ActorName& actor) const {
  if (claimed_.contains(actor)) return true;
  const auto writer = writers_.find(actor);
  return writer != writers_.end() && writer->second.worker && !writer->second.has_ended;
}

void StateStoreActor::on(Address from, const ListStates& message) {
  answer(from, message, [&] {
    std::vector<StoredState> states = database().list(message.from);
    for (StoredState& state : states) state.in_use = is_in_use(state.actor);
    return states;
  });
}

void StateStoreActor::on(Address from, const EraseState& message) {
  answer(from, message, [&] {
    const std::string name = to_string(message.actor);
    if (is_in_use(message.actor))
      throw InvalidArgument{"the state of '" + name + "' is in use; kill the actor first"};
    if (!database().type_of(message.actor))
      throw NotFound{"no state is stored as '" + name + "'" + namespace_hint(message.actor)};
    database().erase(message.actor);
    if (const auto writer = writers_.find(message.actor); writer != writers_.end())
      writer->second.worker = {};
    return Nothing{};
  });
}

void StateStoreActor::on(Address from, const ReadBackup& message) {
  answer(from, message, [&] {
    if (message.backup == 0) {
      if (backup_)
        throw AlreadyExists{"another backup is under way. One that has been abandoned ends after 30 s"};
      backup_ = {++last_backup_, database().freeze()};
    } else if (!backup_ || backup_->id != message.backup || message.offset >= backup_->size) {
      throw NotFound{"that backup has ended; begin another"};
    }
    backup_->abandoned_at = clock_.now() + backup_timeout;
    clock_.wake_at(backup_->abandoned_at);
    const std::uint64_t offset = message.backup == 0 ? 0 : message.offset;
    const std::uint64_t count = std::min<std::uint64_t>(answer_page_bytes, backup_->size - offset);
    BackupChunk chunk{backup_->id, backup_->size, database().read_frozen(offset, count)};
    if (offset + count == chunk.size) end_backup();
    return chunk;
  });
}

void StateStoreActor::end_backup() {
  backup_.reset();
  database().thaw();
}

}  // namespace troupe::detail
