#include "head/head_machine.hpp"

#include <utility>

#include "head/snapshot.hpp"

namespace troupe::detail {

HeadMachine::HeadMachine(ActorArchive* archive, Duration grace)
    : archive_{archive},
      head_{head_environment_, head_environment_,
            archive != nullptr ? static_cast<ActorArchive*>(this) : nullptr, grace} {}

HeadOutput HeadMachine::start(Time time) {
  now_ = time;
  head_.restore_actors();
  deliver_internal();
  return std::exchange(output_, {});
}

void HeadMachine::load(std::string_view snapshot) {
  Snapshot loading{snapshot};
  loading(head_environment_.alarm, placement_environment_.alarm, head_, placement_);
}

std::string HeadMachine::snapshot() {
  Snapshot saving;
  saving(head_environment_.alarm, placement_environment_.alarm, head_, placement_);
  return std::string{saving.saved()};
}

HeadOutput HeadMachine::step(HeadInput& input) {
  now_ = input.time;
  archive_results_ = std::move(input.archive_results);
  archive_writes_ = 0;
  if (input.restarted) head_.restart_liveness_timers();
  std::string_view rest = input.frames;
  while (const std::optional<Frame> frame = take_frame(rest)) {
    deliver(*frame);
    deliver_internal();
  }
  wake_if_due(head_environment_, head_);
  wake_if_due(placement_environment_, placement_);
  input.archive_results = std::exchange(archive_results_, {});
  return std::exchange(output_, {});
}

void HeadMachine::deliver(const Frame& frame) {
  if (frame.to == head_address) {
    head_.on_frame(frame);
  } else {
    placement_.on_frame(frame);
  }
}

void HeadMachine::deliver_internal() {
  while (!internal_.empty()) {
    const std::string frames = std::exchange(internal_, {});
    std::string_view rest = frames;
    while (const std::optional<Frame> frame = take_frame(rest)) deliver(*frame);
  }
}

void HeadMachine::wake_if_due(ActorEnvironment& environment, Receiver& actor) {
  if (now_ < environment.alarm) return;
  environment.alarm = never;
  actor.on_time();
  deliver_internal();
}

void HeadMachine::ActorEnvironment::transmit(const Frame& frame) {
  if (is_in_head(frame.to)) {
    append_frame(machine_.internal_, frame);
  } else if (is_any_of<Heartbeat>(frame)) {
    append_frame(machine_.output_.heartbeats, frame);
  } else {
    append_frame(machine_.output_.frames, frame);
  }
}

void HeadMachine::save(const ArchivedActor& actor) {
  write_once([&] { archive_->save(actor); });
}

void HeadMachine::erase(const std::string& name_space, const std::string& name) {
  write_once([&] { archive_->erase(name_space, name); });
}

void HeadMachine::write_once(const std::function<void()>& write) {
  if (archive_writes_ == archive_results_.size()) {
    archive_results_.emplace_back();
    try {
      write();
    } catch (const Error& error) {
      archive_results_.back() = Failure::of(error);
    }
  }
  if (const std::optional<Failure>& failure = archive_results_.at(archive_writes_++)) failure->raise();
}

}  // namespace troupe::detail
