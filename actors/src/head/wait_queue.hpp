#pragma once

// The requests that wait for room, indexed so that no event has to look at all of them.

#include <chrono>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "head/ledger.hpp"

namespace troupe::detail {

class WaitLine;

/// A request for a lease or for a placement group.
struct WaitingRequest {
  Address from;
  RequestLease asked;          ///< For a group, its name, program and total need.
  ObjectId reserves;           ///< The group, if it is a request for one.
  std::vector<Amounts> needs;  ///< The lease's need, or each bundle that has no node.
  Sequence arrival = 0;
  Time since;
  Time leaves_data;  ///< When a task stops waiting for its data's node.
  Time next_warning = never;
  bool warned = false;
  bool infeasible = false;  ///< It waits for nodes to join.

  std::optional<Sequence> reached_front;  ///< When it first waited at the front of its line.
  std::optional<Sequence> turn;           ///< Its program's last grant, when it became that program's first.
  std::vector<RunOn> claimed;             ///< Where it last held room, one entry for each of `needs`.

  WaitLine* line = nullptr;  ///< Null while no lease's end could help it.
  std::size_t slot = 0;

  [[nodiscard]] bool for_tasks() const { return asked.pool != PoolId{}; }
};

/// What the requests in one line have in common.
struct LineKey {
  Address from;
  JobId job;
  bool for_tasks = false;
  Demand where;                           ///< Only the fields that choose among sites.
  std::vector<Amounts> magnitudes;        ///< The number of digits in each amount, or a job's own amounts.
  std::optional<GroupStrategy> strategy;  ///< These two: for groups.
  std::vector<NodeId> kept;

  auto operator<=>(const LineKey&) const = default;
};

/// Similar requests from one process, oldest first. A tree of their least amounts finds the first that fits
/// some room without visiting those that do not.
class WaitLine {
 public:
  /// Must also hold for any smaller amounts.
  using Fits = std::function<bool(std::span<const Amounts>)>;

  static constexpr Duration min_recall_timeout = std::chrono::seconds{5};

  explicit WaitLine(LineKey key) : key{std::move(key)} {}

  /// May change the slots of the others.
  void add(WaitingRequest& request);
  void remove(WaitingRequest& request);
  [[nodiscard]] bool empty() const { return least_.empty() || least_[1].empty(); }
  /// The first request that fits, from `slot` on, or null.
  [[nodiscard]] WaitingRequest* first(std::size_t slot, const Fits& fits) const;
  /// Of its requests, in their order.
  [[nodiscard]] std::vector<Sequence> arrivals() const;

  LineKey key;
  /// How long its requests count on a recalled lease to come back. It starts again when the oldest leaves.
  Duration recall_timeout = min_recall_timeout;
  bool has_front = false;  ///< One of its requests has recalled leases, and waits for them.

 private:
  void update(std::size_t node);
  [[nodiscard]] WaitingRequest* search(std::size_t node, std::size_t begin, std::size_t end, std::size_t slot,
                                       const Fits& fits) const;

  std::vector<WaitingRequest*> slots_;
  /// A binary tree whose root is at 1 and whose second half is the slots. Empty where no request is below.
  std::vector<std::vector<Amounts>> least_;
};

class WaitQueue {
 public:
  /// The request stays at its address until it is removed. It is in no line yet.
  WaitingRequest& add(WaitingRequest request);
  void remove(WaitingRequest& request);

  /// `group` is the one that the request reserves, or null. A request that is in the right line keeps its
  /// place.
  void join_line(WaitingRequest& request, const Group* group);
  static void leave_line(WaitingRequest& request);
  /// Forgets the empty lines, and which of the others have a front.
  void reset_lines();

  [[nodiscard]] WaitingRequest* find(Sequence arrival);
  [[nodiscard]] WaitingRequest* find(Address from, RequestId request);
  /// These three give arrivals, which stay safe to look up while requests are removed.
  [[nodiscard]] std::vector<Sequence> all() const;
  [[nodiscard]] std::vector<Sequence> leases_for(Address from) const;
  /// The request that reserves `group`, and those for leases inside it.
  [[nodiscard]] std::vector<Sequence> concerning(ObjectId group) const;

  [[nodiscard]] std::map<Sequence, WaitingRequest>& requests() { return requests_; }
  [[nodiscard]] std::map<LineKey, WaitLine>& lines() { return lines_; }
  [[nodiscard]] const std::map<LineKey, WaitLine>& lines() const { return lines_; }

  void persist(Snapshot& snapshot);

 private:
  std::map<Sequence, WaitingRequest> requests_;
  std::map<LineKey, WaitLine> lines_;
  std::map<std::pair<Address, RequestId>, Sequence> by_id_;
  std::set<std::pair<ObjectId, Sequence>> by_group_;
};

}  // namespace troupe::detail
