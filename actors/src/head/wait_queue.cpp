#include "head/wait_queue.hpp"

#include <algorithm>
#include <bit>

#include "head/snapshot.hpp"
#include "origin.hpp"

namespace troupe::detail {
namespace {

/// Memory and custom resources vary the most, so they take wider steps, which keeps the lines few.
Amounts magnitude_of(Amounts amounts) {
  const auto to_digits = [](std::int64_t& amount, std::int64_t bits_in_digit) {
    const auto bits = static_cast<std::int64_t>(std::bit_width(static_cast<std::uint64_t>(amount)));
    amount = (bits + bits_in_digit - 1) / bits_in_digit;
  };
  to_digits(amounts.cpus, 1);
  to_digits(amounts.gpus, 1);
  to_digits(amounts.memory, 4);
  for (auto& [name, amount] : amounts.custom) to_digits(amount, 4);
  return amounts;
}

/// Requires that both name the same custom resources.
void lower_to(Amounts& least, const Amounts& other) {
  least.cpus = std::min(least.cpus, other.cpus);
  least.gpus = std::min(least.gpus, other.gpus);
  least.memory = std::min(least.memory, other.memory);
  for (auto& [name, amount] : least.custom) amount = std::min(amount, other.custom.at(name));
}

struct SavedLine {
  LineKey key;
  Duration recall_timeout{};
  bool has_front = false;
  std::vector<Sequence> arrivals;
};

ObjectId group_of(const WaitingRequest& request) {
  return request.asked.demand.group.value_or(request.reserves);
}

}  // namespace

void WaitLine::add(WaitingRequest& request) {
  if (slots_.size() == least_.size() / 2) {
    std::erase(slots_, nullptr);
    const std::vector<WaitingRequest*> waiting = std::exchange(slots_, {});
    least_.assign(2 * std::bit_ceil((2 * waiting.size()) + 1), {});
    for (WaitingRequest* older : waiting) add(*older);
  }
  request.line = this;
  request.slot = slots_.size();
  slots_.push_back(&request);
  const std::size_t leaf = (least_.size() / 2) + request.slot;
  least_[leaf] = request.needs;
  update(leaf / 2);
}

void WaitLine::remove(WaitingRequest& request) {
  if (first(0, [](auto /*needs*/) { return true; }) == &request) recall_timeout = min_recall_timeout;
  request.line = nullptr;
  slots_[request.slot] = nullptr;
  const std::size_t leaf = (least_.size() / 2) + request.slot;
  least_[leaf].clear();
  update(leaf / 2);
}

std::vector<Sequence> WaitLine::arrivals() const {
  std::vector<Sequence> arrivals;
  for (const WaitingRequest* request : slots_) {
    if (request != nullptr) arrivals.push_back(request->arrival);
  }
  return arrivals;
}

void WaitLine::update(std::size_t node) {
  for (; node > 0; node /= 2) {
    const std::vector<Amounts>& left = least_[2 * node];
    const std::vector<Amounts>& right = least_[(2 * node) + 1];
    least_[node] = left.empty() ? right : left;
    for (std::size_t i = 0; i < right.size(); ++i) lower_to(least_[node][i], right[i]);
  }
}

WaitingRequest* WaitLine::first(std::size_t slot, const Fits& fits) const {
  return empty() ? nullptr : search(1, 0, least_.size() / 2, slot, fits);
}

WaitingRequest* WaitLine::search(std::size_t node, std::size_t begin, std::size_t end, std::size_t slot,
                                 const Fits& fits) const {
  if (end <= slot || least_[node].empty()) return nullptr;
  const bool same_as_parent = node > 1 && least_[node] == least_[node / 2];
  if (!same_as_parent && !fits(least_[node])) return nullptr;
  if (end - begin == 1) return slots_[begin];
  const std::size_t middle = (begin + end) / 2;
  WaitingRequest* found = search(2 * node, begin, middle, slot, fits);
  return found != nullptr ? found : search((2 * node) + 1, middle, end, slot, fits);
}

WaitingRequest& WaitQueue::add(WaitingRequest request) {
  if (!request.reserves) {
    if (WaitingRequest* repeated = find(request.from, request.asked.request)) remove(*repeated);
    by_id_[{request.from, request.asked.request}] = request.arrival;
  }
  if (const ObjectId group = group_of(request)) by_group_.emplace(group, request.arrival);
  WaitingRequest& added = requests_[request.arrival];
  return added = std::move(request);
}

void WaitQueue::remove(WaitingRequest& request) {
  leave_line(request);
  if (!request.reserves) by_id_.erase({request.from, request.asked.request});
  by_group_.erase({group_of(request), request.arrival});
  const Sequence arrival = request.arrival;  // The key must outlive the request that it erases.
  requests_.erase(arrival);
}

void WaitQueue::join_line(WaitingRequest& request, const Group* group) {
  const Demand& demand = request.asked.demand;
  LineKey key{.from = request.from, .job = request.asked.job, .for_tasks = request.for_tasks()};
  key.where.labels = demand.labels;
  key.where.node = demand.node;
  key.where.group = demand.group;
  key.where.bundle = demand.bundle;
  key.where.data_node = demand.data_node;
  request.needs = {demand.need};
  if (group != nullptr) {
    request.needs = group->missing_bundles();
    key.strategy = group->request.strategy;
    key.kept = group->kept_nodes();
  }
  for (const Amounts& need : request.needs) key.magnitudes.push_back(magnitude_of(need));
  // A job that is held back blocks its whole line. So jobs share a line only if their needs are equal.
  if (!request.for_tasks() && is_job(request.asked.what)) key.magnitudes = request.needs;
  if (request.line != nullptr && request.line->key == key) return;
  leave_line(request);
  lines_.try_emplace(key, key).first->second.add(request);
}

void WaitQueue::leave_line(WaitingRequest& request) {
  if (request.line != nullptr) request.line->remove(request);
  request.claimed.clear();
}

void WaitQueue::reset_lines() {
  std::erase_if(lines_, [](const auto& entry) { return entry.second.empty(); });
  for (auto& [key, line] : lines_) line.has_front = false;
}

WaitingRequest* WaitQueue::find(Sequence arrival) {
  const auto found = requests_.find(arrival);
  return found == requests_.end() ? nullptr : &found->second;
}

WaitingRequest* WaitQueue::find(Address from, RequestId request) {
  const auto found = by_id_.find({from, request});
  return found == by_id_.end() ? nullptr : find(found->second);
}

std::vector<Sequence> WaitQueue::all() const {
  std::vector<Sequence> found;
  found.reserve(requests_.size());
  for (const auto& [arrival, request] : requests_) found.push_back(arrival);
  return found;
}

std::vector<Sequence> WaitQueue::leases_for(Address from) const {
  std::vector<Sequence> found;
  for (auto next = by_id_.lower_bound({from, {}}); next != by_id_.end() && next->first.first == from; ++next)
    found.push_back(next->second);
  return found;
}

std::vector<Sequence> WaitQueue::concerning(ObjectId group) const {
  std::vector<Sequence> found;
  for (auto next = by_group_.lower_bound({group, 0}); next != by_group_.end() && next->first == group; ++next)
    found.push_back(next->second);
  return found;
}

void WaitQueue::persist(Snapshot& snapshot) {
  std::vector<SavedLine> lines;
  lines.reserve(lines_.size());
  for (const auto& [key, line] : lines_)
    lines.push_back({key, line.recall_timeout, line.has_front, line.arrivals()});
  snapshot(requests_, by_id_, by_group_, lines);
  if (!snapshot.is_loading()) return;
  for (const SavedLine& saved : lines) {
    WaitLine& line = lines_.try_emplace(saved.key, saved.key).first->second;
    line.recall_timeout = saved.recall_timeout;
    line.has_front = saved.has_front;
    for (const Sequence arrival : saved.arrivals) line.add(requests_.at(arrival));
  }
}

}  // namespace troupe::detail
