#include "head/journaled_head.hpp"

#include <algorithm>
#include <functional>
#include <utility>

namespace troupe::detail {
namespace {

constexpr ConnectionId only_connection{1};

struct SnapshotRecord {
  std::string machine;
  Link::Progress link;
};

struct StepRecord {
  HeadInput input;
  std::uint64_t received = 0;  ///< By the link, this input included.
  std::size_t output_hash = 0;
};

std::size_t hash_of(const HeadOutput& output) { return std::hash<std::string>{}(output.frames); }

}  // namespace

JournaledHead::JournaledHead(Journal& journal, const Options& options, Time now)
    : journal_{journal}, options_{options} {
  if (const std::vector<std::string> records = journal_.read(); records.empty()) {
    link_.resume_from({.unacknowledged = machine_.emplace(options.archive, options.grace).start(now).frames});
    take_snapshot();
  } else {
    replay(records);
  }
  link_.add_connection(only_connection, Resumes::Yes);
  run({.time = now, .restarted = true});
}

void JournaledHead::replay(const std::vector<std::string>& records) {
  auto snapshot = wire::decode<SnapshotRecord>(records.front());
  load(snapshot.machine);
  for (std::size_t i = 1; i < records.size(); ++i) {
    auto step = wire::decode<StepRecord>(records[i]);
    const HeadOutput output = machine_->step(step.input);
    if (hash_of(output) != step.output_hash)
      throw InvalidData{"a step of its journal gave another result when it was run again (HEAD-1)"};
    snapshot.link.unacknowledged += output.frames;
    snapshot.link.received = step.received;
    step_bytes_ += records[i].size();
  }
  link_.resume_from(std::move(snapshot.link));
}

void JournaledHead::on_data(std::string_view bytes, Time now) {
  HeadInput input{.time = now};
  std::string_view rest = received_.append(bytes);
  while (const std::optional<Frame> frame = take_frame(rest)) {
    if (link_.receive(only_connection, *frame) && is_in_head(frame->to)) append_frame(input.frames, *frame);
  }
  received_.erase(0, received_.size() - rest.size());
  if (!input.frames.empty()) run(std::move(input));
}

void JournaledHead::run(HeadInput input) {
  HeadOutput output = machine_->step(input);
  const std::string record = wire::encode(StepRecord{std::move(input), link_.received(), hash_of(output)});
  journal_.append(record);
  step_bytes_ += record.size();

  std::string_view heartbeats = output.heartbeats;
  while (const std::optional<Frame> heartbeat = take_frame(heartbeats)) link_.send_heartbeat(*heartbeat);
  if (!output.frames.empty()) link_.send(std::move(output.frames));
  if (step_bytes_ > std::max(options_.min_step_bytes, snapshot_bytes_)) take_snapshot();
}

void JournaledHead::take_snapshot() {
  const SnapshotRecord snapshot{machine_->snapshot(), link_.progress()};
  journal_.start_over(wire::encode(snapshot));
  // A replay begins with a loaded machine, whose hash tables may be in another order. So this one does too.
  load(snapshot.machine);
}

void JournaledHead::load(std::string_view snapshot) {
  machine_.emplace(options_.archive, options_.grace).load(snapshot);
  snapshot_bytes_ = snapshot.size();
  step_bytes_ = 0;
}

std::string JournaledHead::take_output() {
  std::string bytes = std::exchange(unsent_, {});
  link_.on_written(only_connection, bytes.size());
  return bytes;
}

}  // namespace troupe::detail
