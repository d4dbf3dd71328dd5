#include "device_groups.hpp"

#include <algorithm>
#include <thread>

namespace troupe::gpu {

DeviceGroups::Watching::Watching(DeviceGroups& groups, PeerWatch& peers) : groups_{groups}, peers_{peers} {
  const std::scoped_lock lock{groups_.mutex_};
  groups_.watches_.push_back(&peers_);
}

DeviceGroups::Watching::~Watching() {
  const std::scoped_lock lock{groups_.mutex_};
  std::erase(groups_.watches_, &peers_);
}

std::optional<PeerWatch::Death> DeviceGroups::first_death() {
  const std::scoped_lock lock{mutex_};
  const auto has_lost_one = [](PeerWatch* peers) { return peers->first_death().has_value(); };
  if (std::ranges::none_of(watches_, has_lost_one)) return std::nullopt;
  // A second look, since the rank may have died just after an earlier group was asked.
  return (*std::ranges::find_if(watches_, has_lost_one))->first_death();
}

std::optional<PeerWatch::Death> DeviceGroups::await_death(std::chrono::milliseconds limit) {
  const auto deadline = Clock::now() + limit;
  while (can_watch_any() && !first_death() && Clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds{5});
  }
  return first_death();
}

bool DeviceGroups::can_watch_any() {
  const std::scoped_lock lock{mutex_};
  return std::ranges::any_of(watches_, &PeerWatch::can_watch_any);
}

bool DeviceGroups::has_several_groups() {
  const std::scoped_lock lock{mutex_};
  return watches_.size() > 1;
}

void DeviceGroups::note_finished(std::size_t operations) {
  if (operations == 0) return;
  last_progress_ = Clock::now();
  unfinished_ -= operations;
}

Error DeviceGroups::fail(const Error& error) {
  const std::scoped_lock lock{mutex_};
  if (!failed_) {
    failure_ = error;
    failed_ = true;
  }
  return *failure_;
}

void DeviceGroups::throw_if_failed() const {
  if (failed_) failure_->raise();
}

void DeviceGroups::throw_if_any_rank_failed() {
  throw_if_failed();
  if (!has_several_groups()) return;
  if (const auto death = first_death()) fail(PeerLost{death->ranks + " died"}).raise();
}

}  // namespace troupe::gpu
