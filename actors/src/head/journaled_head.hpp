#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "head/head_machine.hpp"
#include "head/journal.hpp"
#include "node/link.hpp"

namespace troupe::detail {

/// The head and its link to node 1, in a form that a new process can go on with. The journal holds a
/// snapshot, and the inputs since. A new process runs them again, and so comes to the same state, with the
/// same messages on their way. To everyone else, the head's death is just a broken connection.
///
/// HEAD-2 (write-ahead): a step is in the journal before its output, or its input's acknowledgement, leaves.
/// HEAD-3 (bounded): the journal starts over once its steps take more room than its snapshot, and at least
/// `min_step_bytes`.
class JournaledHead final : private LinkSockets {
 public:
  struct Options {
    ActorArchive* archive = nullptr;
    Duration grace{};
    std::size_t min_step_bytes = std::size_t{1} << 20U;
  };

  /// Begins a new cluster if the journal is empty. Each object stands for one connection to node 1. If this
  /// or a later call throws, no head can go on from this journal.
  JournaledHead(Journal& journal, const Options& options, Time now);

  void on_data(std::string_view bytes, Time now);
  void on_time(Time now) { run({.time = now}); }
  [[nodiscard]] Time next_alarm() const { return machine_->next_alarm(); }
  /// The next bytes for node 1. Ask until there are none.
  [[nodiscard]] std::string take_output();

  [[nodiscard]] const Ledger& ledger() const { return machine_->ledger(); }

 private:
  void replay(const std::vector<std::string>& records);
  void run(HeadInput input);
  void take_snapshot();
  void load(std::string_view snapshot);

  void write(ConnectionId /*connection*/, std::string_view bytes) override { unsent_ += bytes; }
  void hang_up(ConnectionId /*connection*/) override {}

  Journal& journal_;
  Options options_;
  std::optional<HeadMachine> machine_;
  Link link_{*this, head_process, head_node};
  std::string received_;
  std::string unsent_;
  std::size_t snapshot_bytes_ = 0;
  std::size_t step_bytes_ = 0;
};

}  // namespace troupe::detail
