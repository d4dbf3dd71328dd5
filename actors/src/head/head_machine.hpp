#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "head/head.hpp"
#include "head/placement.hpp"

namespace troupe::detail {

/// All that the outside world gives the head in one step.
struct HeadInput {
  Time time;
  std::string frames;
  bool restarted = false;  ///< It is the first step of a new process.
  /// How each write to the archive went. A step that is run again takes these, and writes nothing.
  std::vector<std::optional<Failure>> archive_results;
};

struct HeadOutput {
  std::string frames;
  std::string heartbeats;  ///< These are sent only once, since they are worthless later.
};

/// The head actor and the placement actor together, as one state machine.
///
/// HEAD-1 (deterministic): the same snapshot and the same inputs give the same outputs. So both actors may
/// learn of the world only through messages, their clock and the archive, and `persist` must list all that
/// they keep.
class HeadMachine final : private ActorArchive {
 public:
  /// `archive` may be null.
  HeadMachine(ActorArchive* archive, Duration grace);

  /// A new cluster begins with this, and any other machine with `load`.
  HeadOutput start(Time time);
  void load(std::string_view snapshot);
  [[nodiscard]] std::string snapshot();

  /// Handles the frames, and then the alarms that are due. Fills in `archive_results`.
  HeadOutput step(HeadInput& input);
  [[nodiscard]] Time next_alarm() const {
    return std::min(head_environment_.alarm, placement_environment_.alarm);
  }
  [[nodiscard]] const Ledger& ledger() const { return placement_.ledger(); }

 private:
  /// The transport and the clock of one of the two actors.
  class ActorEnvironment final : public Transport, public Clock {
   public:
    ActorEnvironment(Address self, HeadMachine& machine) : Transport{self}, machine_{machine} {}
    [[nodiscard]] Time now() const override { return machine_.now_; }
    void wake_at(Time time) override { alarm = std::min(alarm, time); }

    Time alarm = never;

   private:
    void transmit(const Frame& frame) override;

    HeadMachine& machine_;
  };

  void deliver(const Frame& frame);
  void deliver_internal();
  void wake_if_due(ActorEnvironment& environment, Receiver& actor);

  void save(const ArchivedActor& actor) override;
  void erase(const std::string& name_space, const std::string& name) override;
  std::vector<ArchivedActor> load() override { return archive_->load(); }
  void write_once(const std::function<void()>& write);

  ActorArchive* archive_;
  Time now_;
  ActorEnvironment head_environment_{head_address, *this};
  ActorEnvironment placement_environment_{placement_address, *this};
  HeadActor head_;
  PlacementActor placement_{placement_environment_, placement_environment_};

  // Of the step under way.
  std::string internal_;  ///< Frames from one of the actors to the other.
  HeadOutput output_;
  std::vector<std::optional<Failure>> archive_results_;
  std::size_t archive_writes_ = 0;
};

}  // namespace troupe::detail
