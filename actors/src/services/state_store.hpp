#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "protocol/environment.hpp"
#include "services/state_database.hpp"

namespace troupe::detail {

/// The system actor that stores durable state. It is in node 1's process, so it goes on while the head
/// restarts. The commits that arrive together share one sync.
///
/// Receipts stay in memory. A retry comes only from a process of this cluster, and the cluster ends with this
/// store.
///
/// It does not depend on the order of a worker's messages, except among the chunks of one commit, which are
/// sent together.
///
/// DURABLE-3 (one writer): once an incarnation of an actor has opened its state, no earlier incarnation can
/// change it.
class StateStoreActor final : public Receiver {
 public:
  /// `open` is called on first use, and again for as long as it throws.
  using Open = std::function<std::shared_ptr<StateDatabase>()>;

  StateStoreActor(Transport& transport, Clock& clock, Open open)
      : transport_{transport}, clock_{clock}, open_{std::move(open)} {}

  void on_frame(const Frame& frame) override;
  void on_time() override;

  void on(Address from, const CheckStateStore& message);
  void on(Address from, const OpenState& message);
  void on(Address from, const ReadEntries& message);
  void on(Address from, const ReadReceipts& message);
  void on(Address from, const CommitState& message);
  void on(Address /*from*/, const ClaimState& message) { claimed_.insert(message.actor); }
  void on(Address from, const CloseState& message);
  void on(Address from, const ListStates& message);
  void on(Address from, const EraseState& message);
  void on(Address from, const ReadBackup& message);

 private:
  /// The latest incarnation that has had a name. The head numbers named actors in order, so later
  /// incarnations compare greater.
  struct Writer {
    Incarnation incarnation;
    Address worker;
    std::string type;
    bool has_ended = false;  ///< It may still store its last changes.
    std::string chunks;
    std::map<ObjectId, Receipt> receipts;
  };

  struct Commit {
    ActorName actor;
    StateChanges changes;
  };

  struct Backup {
    std::uint64_t id = 0;
    std::uint64_t size = 0;
    Time abandoned_at;
  };

  StateDatabase& database();
  template <class Request, class Work>
  void answer(Address to, const Request& request, Work work);
  [[nodiscard]] bool is_in_use(const ActorName& actor) const;
  void flush();
  void store(std::span<Commit> commits);
  void end_backup();

  Transport& transport_;
  Clock& clock_;
  Open open_;
  std::shared_ptr<StateDatabase> database_;
  std::map<ActorName, Writer> writers_;
  std::set<ActorName> claimed_;
  std::vector<Commit> unwritten_;
  std::optional<Backup> backup_;
  std::uint64_t last_backup_ = 0;
};

}  // namespace troupe::detail
